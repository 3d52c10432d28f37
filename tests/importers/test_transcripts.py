"""Transcripts that the real Claude CLI wrote, with no tracing, against what the scripted API billed."""

import gzip
import json
import os
import random
import re
import shutil
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from otel_claude_agent.importers.transcripts import sessions as transcript_sessions
from otel_claude_agent.runs.reading import open_run
from otel_claude_agent.testing import Rejection, Reply, ScriptedAPI, clean_environment, tool_use
from tests.importers.test_reading import ODD_VALUES, places

support = pytest.importorskip("tests.support.agents")

KEY = "sk-ant-api03-" + "a1B2" * 20
SESSIONS = f"""
import anyio
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

async def session(*prompts, **more):
    options = ClaudeAgentOptions(model="{support.MODEL}", setting_sources=[], allowed_tools=["Bash"], **more)
    async with ClaudeSDKClient(options) as client:
        for prompt in prompts:
            await client.query(prompt)
            messages = [message async for message in client.receive_response()]
    return messages[-1].session_id

async def main():
    first = await session("MAIN PRIVATE {KEY}", "again")
    await session("forked", resume=first, fork_session=True)
    await session("/compact", "after", resume=first)

anyio.run(main)
"""


def record(home, *prefix):
    (home / "sessions.py").write_text(SESSIONS)
    with ScriptedAPI() as api:
        commands = [tool_use("Bash", {"command": command}) for command in ("echo PRIVATE", "exit 3")]
        main = [
            Reply(*commands),
            Rejection(529, "overloaded_error"),
            Reply(support.delegate("SUB")),
            "PRIVATE.",
        ]
        helper = [Reply(tool_use("Bash", {"command": "true"})), "Helped."]
        support.script_by_prompt(api, MAIN=main, SUB=helper, **{"": ["After the compaction."]})
        environment = clean_environment(home, api.url)
        subprocess.run(
            [*prefix, sys.executable, "sessions.py"], cwd=home, env=environment, check=True, timeout=180
        )
    folder = home / ".claude" / "projects"
    # A compaction's calls have no rows. They are known from the CLI's totals alone, and make one step.
    text = "".join(path.read_text() for path in folder.rglob("*.jsonl"))
    with_rows = [message for message in api.billed if message["id"] in text]
    assert len(with_rows) < len(api.billed)
    return SimpleNamespace(folder=folder, billed=api.billed, with_rows=with_rows)


@pytest.fixture(scope="module")
def sessions(tmp_path_factory):
    """A session with a subagent, a retry and a compaction, and a fork of it."""
    return record(tmp_path_factory.mktemp("claude"))


def tokens_of(summary):
    return [summary[key] for key in ("tokensIn", "cacheReadTokens", "cacheWriteTokens", "tokensOut")]


def tokens_billed(messages):
    return [sum(column) for column in zip(*map(support.tokens_of_bill, messages), strict=True)]


def main_files(folder):
    """The first session's, and then the fork's."""
    return sorted(folder.glob("*/*.jsonl"), key=lambda path: not path.with_suffix("").is_dir())


def rewritten(sessions, tmp_path, change):
    """A copy in which `change` has made each file's rows into text."""
    folder = shutil.copytree(sessions.folder, tmp_path / "projects", dirs_exist_ok=True)
    for path in folder.rglob("*.jsonl"):
        data = change([json.loads(line) for line in path.read_bytes().splitlines()])
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return folder


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_each_call_counts_once_and_the_total_is_the_bill(sessions, report):
    found = report(sessions.folder)
    assert found["warnings"] == []
    assert tokens_of(found["summary"]) == tokens_billed(sessions.billed)
    assert found["summary"]["modelCalls"] == len(sessions.with_rows) + 1
    assert [(tool["name"], tool["calls"], tool["errors"]) for tool in found["tools"]] == [
        ("Bash", 3, 1),
        ("Agent", 1, 0),
    ]
    assert sorted(row["modelCalls"] for row in found["conversations"]) == [1, len(sessions.with_rows)]
    parts = {(part["kind"], part["name"]) for part in found["parts"]}
    assert {("tool_definitions", "Bash"), ("tool_result", "Bash"), ("system", None)} <= parts
    assert sum(part["costUsd"] for part in found["parts"]) == pytest.approx(found["summary"]["costUsd"])


def shares_of(found):
    shares = Counter()
    for part in found["parts"]:
        shares[part["kind"]] += part["costUsd"] / found["summary"]["costUsd"]
    return shares


def test_sizes_alone_give_nearly_the_parts_that_rebuilt_requests_do(sessions, report, monkeypatch):
    rebuilt = report(sessions.folder)
    monkeypatch.setattr(transcript_sessions, "MOST_REQUESTS_ALWAYS_REBUILT", len(sessions.with_rows) - 1)
    sized = report(sessions.folder)
    assert sized["parts"] != rebuilt["parts"]
    for kind, share in shares_of(rebuilt).items():
        assert shares_of(sized)[kind] == pytest.approx(share, abs=0.05)
    assert {tool["name"] for tool in sized["unusedTools"]} == {
        tool["name"] for tool in rebuilt["unusedTools"]
    }


def test_a_miss_that_the_counters_cannot_explain_gets_its_requests_rebuilt(
    sessions, report, tmp_path, monkeypatch
):
    def with_no_reads(rows):
        for usage in (row["message"]["usage"] for row in rows if row["type"] == "assistant"):
            usage["cache_creation_input_tokens"] += usage["cache_read_input_tokens"]
            usage["cache_read_input_tokens"] = 0
        return lines(row for row in rows if row["type"] != "cost-state")

    first, _ = main_files(rewritten(sessions, tmp_path, with_no_reads))
    always = report(first)
    monkeypatch.setattr(transcript_sessions, "MOST_REQUESTS_ALWAYS_REBUILT", 0)
    assert report(first) == always


def test_nodes_are_the_same_with_and_without_their_spans(sessions):
    def fields(node):
        row = node.call and asdict(node.call) | {"encoded_prompt": None, "sized_prompt": None, "server": None}
        if row:
            row |= {name: round(row[name], 10) for name in ("cost_usd", "lost_usd")}
            row["usage"].inference_geo = row["usage"].inference_geo or None
        return asdict(node) | {"step": None, "parent": None, "agent": None, "total": None, "call": row}

    direct, from_spans = (
        list(map(fields, open_run([str(sessions.folder)], with_rates=True, keep_steps=keep).nodes()))
        for keep in (False, True)
    )
    assert direct == from_spans


def test_a_session_costs_what_the_cli_says(sessions, report):
    first, _ = main_files(sessions.folder)
    totals = [row for row in map(json.loads, first.read_bytes().splitlines()) if row["type"] == "cost-state"]
    assert report(first)["summary"]["costUsd"] == pytest.approx(totals[-1]["totalCostUSD"])


def test_the_order_and_overlap_of_the_files_change_nothing(sessions, report):
    first, fork = main_files(sessions.folder)
    assert report(fork, first, sessions.folder) == report(sessions.folder)


def test_a_fork_alone_has_the_calls_that_it_holds_and_none_of_its_parents_totals(sessions, report):
    _, fork = main_files(sessions.folder)
    held = [message for message in sessions.billed if message["id"] in fork.read_text()]
    assert tokens_of(report(fork)["summary"]) == tokens_billed(held)


def test_the_tree_has_the_subagent_under_its_tool(sessions, cli):
    shown = cli("show", sessions.folder, columns=120).out
    assert re.search(
        r"├ execute_tool Agent .*\n *\d+ │ └ invoke_agent general-purpose .*\n *\d+ │   ├ chat", shown
    )
    assert "! Retry: overloaded_error · 529" in shown
    assert "! Compaction" in shown


def test_content_is_shown_only_when_asked_for_and_then_masked(sessions, cli, tmp_path):
    page = tmp_path / "page.html"
    cli("report", sessions.folder, "--html", page)
    views = ["show"], ["show", "--trace-format=json"], ["show", "--trace-format=spans"], ["report", "--json"]
    assert "PRIVATE" not in page.read_text() + "".join(cli(*view, sessions.folder).out for view in views)
    assert 'command="echo PRIVATE"' in cli("show", "--include-args", sessions.folder).out
    for flags in (["--include-content"], ["--step=2"]):
        shown = cli("show", *flags, sessions.folder, columns=160).out
        assert "MAIN PRIVATE" in shown
        assert KEY[:30] not in shown


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: "\ufeff\r\n" + lines(rows).replace("\n", "\r\n\r\n"),
        lambda rows: lines(rows).encode("utf-16"),
        lambda rows: gzip.compress(lines(rows).encode()),
    ],
    ids=["BOM, CRLF and empty lines", "UTF-16", "gzip"],
)
def test_how_a_transcript_was_saved_changes_nothing(change, sessions, report, tmp_path):
    assert report(rewritten(sessions, tmp_path, change)) == report(sessions.folder)


def test_a_transcript_that_begins_with_a_torn_line(sessions, report, file):
    _, fork = main_files(sessions.folder)
    file.write_bytes(b'of a row"}\n' + fork.read_bytes())
    assert report(file) == report(fork) | {
        "warnings": [f"{file}: line 1 is torn or damaged; the rest was read"]
    }


def test_an_older_transcript_without_requests_or_totals(sessions, report, tmp_path):
    def older(rows):
        kept = [row for row in rows if row["type"] in ("user", "assistant")]
        return lines({key: value for key, value in row.items() if key != "requestRef"} for row in kept)

    folder = rewritten(sessions, tmp_path, older)
    assert tokens_of(report(folder)["summary"]) == tokens_billed(sessions.with_rows)


@pytest.mark.parametrize("ids", [r'"msg_\w+"', r'"(msg|req)_\w+"'])
def test_calls_that_a_gateway_gave_one_id(sessions, report, tmp_path, ids):
    folder = rewritten(sessions, tmp_path, lambda rows: re.sub(ids, '"relay"', lines(rows)))
    assert report(folder)["summary"]["modelCalls"] == len(sessions.with_rows) + 1


def test_a_session_that_was_also_traced_counts_once(tmp_path, report, cli):
    traced = record(tmp_path, sys.executable, "-m", "otel_claude_agent", "run", "--save", "run.jsonl", "--")
    both, alone = report(traced.folder, tmp_path / "run.jsonl"), report(tmp_path / "run.jsonl")
    assert tokens_of(both["summary"]) == tokens_billed(traced.billed)
    assert (both["tools"], both["agents"][0]["costUsd"]) == (alone["tools"], alone["agents"][0]["costUsd"])


@settings(max_examples=20)
@given(seed=st.integers(0, 2**32))
def test_a_damaged_transcript_gives_a_report_or_a_clear_error(seed, sessions, cli, file):
    generator = random.Random(seed)
    rows = [json.loads(line) for line in main_files(sessions.folder)[0].read_bytes().splitlines()]
    rows = [row for row in rows if row["type"] != "attachment"]
    spots = [spot for row in rows if row["type"] != "api-request-shape" for spot in places(row)]
    for holder, key in generator.sample(spots, generator.choice((3, 30, 300))):
        holder[key] = generator.choice(ODD_VALUES)
    file.write_text(lines(rows)[: generator.choice((None, -40))])
    for command in (["report"], ["show", "--include-content", "--include-results"], ["show", "--step=2"]):
        done = cli(*command, file)
        assert done.status == 0 or (done.status == 2 and os.fspath(file) in done.err)
        assert (done.out + done.err).replace("\n", "").isprintable()
