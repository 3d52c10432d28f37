"""The demo's program: an ordinary hand-written tool loop, with a timestamp where it spoils the cache."""

import os
import sqlite3
from contextlib import closing
from datetime import datetime
from typing import Any

import anthropic

from otel_claude_agent.testing import Reply, ScriptedAPI, tool_use
from otel_claude_agent.tracing.traced_tool import traced_tool

MODEL = "claude-sonnet-4-6"
HANDBOOK = "".join(
    f"Rule {number}. Answer from the orders table, give exact counts, and say which query you ran.\n"
    for number in range(1, 401)
)
TOOLS: list[Any] = [
    {
        "name": "run_query",
        "description": "Run SQL on the orders database.",
        "input_schema": {
            "type": "object",
            "properties": {"sql": {"type": "string"}, "password": {"type": "string"}},
        },
    }
]
ORDERS = [("late" if number % 7 == 0 else "on time",) for number in range(1, 85)]


def run_scenario() -> str:
    # Settings meant for the real API, such as a token or extra headers, stay away from the scripted one.
    for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
        del os.environ[name]
    login = {"password": "correct-horse"}
    script = (
        Reply(tool_use("run_query", {"sql": "SELECT count(*) FROM orders", **login}), delay=0.3),
        Reply(
            tool_use("run_query", {"sql": "SELECT count(*) FROM orders WHERE status = 'late'", **login}),
            delay=0.2,
        ),
        Reply("12 of the 84 orders are late.", delay=0.4),
    )
    with ScriptedAPI(*script) as api, api.client() as client:
        return _answer(client, "How many orders are late?")


@traced_tool
def run_query(sql: str, password: str) -> str:
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE orders (status)")
        database.executemany("INSERT INTO orders VALUES (?)", ORDERS)
        return str(database.execute(sql).fetchall())


def _answer(client: anthropic.Anthropic, question: str) -> str:
    messages: list[Any] = [{"role": "user", "content": question}]
    checked_at = datetime.now()
    while True:
        # The mistake: the clock is read again before the last call.
        if len(messages) > 3:
            checked_at = datetime.now()
        system = f"You help with orders. The time is {checked_at:%H:%M:%S.%f}.\n{HANDBOOK}"
        reply = client.messages.create(
            model=MODEL,
            max_tokens=1024,
            system=[{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}],
            tools=TOOLS,
            messages=messages,
        )
        calls: list[Any] = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return "".join(block.text for block in reply.content if block.type == "text")
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": run_query(**call.input)}
            for call in calls
        ]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
