"""A hand-written agent loop with three things to find: one huge tool result, a loop and a cache miss.

It runs against the scripted API. The tests, the benchmark and the README's picture all use it.
"""

import random
import subprocess
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

from otel_claude_agent.testing import Reply, ScriptedAPI, clean_environment, tool_use

WORDS = [word for word in " ".join(topics.values()).split() if word.isalpha()]
TOOLS = ("read_file", "search_code", "run_tests", "edit_file", "dump_table", "job_status", "send_email")
REMARKS = (
    "That is not where the total is computed.",
    "Next I will look at how the tax is added.",
    "The discount is applied before rounding here.",
    "I will check who calls this.",
    "The currency is converted in another module.",
)
LOOPS = 12
MARKER = {"type": "ephemeral"}


def prose(seed, words):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


class LongAgent:
    """It makes `turns` model calls with a tool call between each two. With `pace`, they take some time."""

    def __init__(self, turns, pace=0.0, seed=0):
        self.turns, self.pace, self.seed = turns, pace, seed
        self.huge_turn, self.loop_turn, self.miss_turn = turns // 4, turns // 2, turns * 4 // 5

    def run(self):
        question = {"type": "text", "text": f"Why is the total of invoice {self.seed} wrong?"}
        messages = [{"role": "user", "content": [question]}]
        tools = [
            {"name": name, "description": prose(name, 90), "input_schema": {"type": "object"}}
            for name in TOOLS
        ]
        with ScriptedAPI(*map(self._reply, range(self.turns))) as api, api.client() as client:
            for turn in range(self.turns):
                mode = "planning" if turn < self.miss_turn else "editing"
                system = f"You maintain the billing service. You are now {mode}.\n{prose('rules', 2500)}"
                *history, last = messages
                marked = {**last, "content": [{**last["content"][0], "cache_control": MARKER}]}
                reply = client.messages.create(
                    model="claude-sonnet-4-6",
                    max_tokens=1024,
                    system=[{"type": "text", "text": system, "cache_control": MARKER}],
                    tools=tools,
                    messages=[*history, marked],
                )
                api.requests.clear()
                messages.append(
                    {"role": "assistant", "content": [block.to_dict() for block in reply.content]}
                )
                if reply.stop_reason == "tool_use":
                    messages.append({"role": "user", "content": [self._result(reply.content[-1], turn)]})

    def _reply(self, turn):
        generator = random.Random(f"{self.seed} {turn}")
        if turn == self.turns - 1:
            return Reply("The tax was rounded twice. It is now rounded once.")
        if turn == self.huge_turn:
            call = tool_use("dump_table", {"table": "invoices"})
        elif self.loop_turn <= turn < self.loop_turn + LOOPS:
            call = tool_use("job_status", {"job": "nightly"})
        else:
            name = generator.choices(TOOLS[:4], (4, 3, 1, 1))[0]
            call = tool_use(name, {"path": f"billing/{generator.choice(WORDS).lower()}_{turn}.py"})
        return Reply(generator.choice(REMARKS), call, delay=self.pace * generator.uniform(1, 3))

    def _result(self, call, turn):
        time.sleep(self.pace * random.Random(turn).random())
        words = {"dump_table": 56 * self.turns, "read_file": 110, "job_status": 20}.get(call.name, 40)
        return {
            "type": "tool_result",
            "tool_use_id": call.id,
            "content": prose(f"{self.seed} {call.input}", words),
        }


def otel_claude(home, *arguments):
    command = [sys.executable, "-m", "otel_claude_agent", *map(str, arguments)]
    environment = clean_environment(home, "http://127.0.0.1:1")
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def save_runs(path, turns, pace=0.0, conversations=1):
    """Run the agent under `otel-claude run`, with content capture."""
    program = (sys.executable, "-m", "tests.support.long_agent", turns, pace, conversations)
    otel_claude(path.parent, "run", "--save", path, "--capture-content", "--", *program)


if __name__ == "__main__":
    for seed in range(int(sys.argv[3])):
        LongAgent(int(sys.argv[1]), float(sys.argv[2]), seed).run()
