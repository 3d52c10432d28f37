"""What the real `claude -p` printed, against what the scripted API billed."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from otel_claude_agent.testing import Reply, ScriptedAPI, clean_environment, tool_use
from tests.support.transcripts import write_rows

support = pytest.importorskip("tests.support.agents")
sdk = pytest.importorskip("claude_agent_sdk")

CLAUDE = Path(sdk.__file__).parent / "_bundled" / "claude"


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """A prompt with a subagent, and then a second process that resumes the session."""
    home = tmp_path_factory.mktemp("claude")
    flags = ["--output-format=stream-json", "--verbose", "--include-partial-messages", "--allowedTools=Bash"]
    with ScriptedAPI() as api:
        bash = tool_use("Bash", {"command": "true"})
        main = [Reply("Let me see.", bash), Reply(support.delegate("SUB")), "Done.", "Done again."]
        support.script_by_prompt(api, MAIN=main, SUB=[Reply(bash), "Helped."])
        rows = []
        for prompt in (["MAIN"], ["again", "--continue"]):
            done = subprocess.run(
                [CLAUDE, "-p", *prompt, f"--model={support.MODEL}", *flags],
                cwd=home,
                env=clean_environment(home, api.url),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=True,
                timeout=180,
            )
            rows += map(json.loads, done.stdout.splitlines())
    tokens = [sum(column) for column in zip(*map(support.tokens_of_bill, api.billed), strict=True)]
    return SimpleNamespace(
        rows=rows, tokens=tokens, calls=len(api.billed), projects=home / ".claude" / "projects"
    )


def tokens_of(found):
    return [found["summary"][key] for key in ("tokensIn", "cacheReadTokens", "cacheWriteTokens", "tokensOut")]


@pytest.mark.parametrize("left_out", ["nothing", "stream_event"])
def test_a_log_has_the_whole_bill(left_out, logged, report, file):
    found = report(write_rows(file, [row for row in logged.rows if row["type"] != left_out]))
    assert (tokens_of(found), found["warnings"]) == (logged.tokens, [])
    assert (found["summary"]["modelCalls"], found["summary"]["partialCalls"]) == (logged.calls, 0)
    assert found["traces"] == 2
    assert "general-purpose" in [row["name"] for row in found["agents"]]
    assert {tool["name"]: tool["calls"] for tool in found["tools"]} == {"Bash": 2, "Agent": 1}


def test_a_log_beside_its_copy_or_its_transcript_counts_once(logged, report, tmp_path):
    log, copy = (write_rows(tmp_path / name, logged.rows) for name in ("log", "copy"))
    assert tokens_of(report(log, copy)) == tokens_of(report(log, logged.projects)) == logged.tokens


def test_a_log_that_ends_before_its_result_says_that_output_is_missing(logged, report, file):
    rows = [row for row in logged.rows if row["type"] not in ("result", "stream_event")]
    summary = report(write_rows(file, rows))["summary"]
    assert summary["partialCalls"] == summary["modelCalls"] > 0


@pytest.mark.parametrize("indent", [None, 2])
def test_the_same_rows_as_one_array(indent, logged, report, file):
    expected = report(write_rows(file, logged.rows))
    file.write_text(json.dumps(logged.rows, indent=indent))
    found = report(file)
    assert (found["summary"], found["warnings"]) == (expected["summary"], [])


def test_a_result_alone_has_the_cost(logged, report, file):
    result = next(row for row in logged.rows if row["type"] == "result")
    assert report(write_rows(file, [result]))["summary"]["costUsd"] == pytest.approx(result["total_cost_usd"])


def test_a_log_with_no_times_says_so_and_names_no_lifetime(logged, report, file):
    rows = [{key: row[key] for key in row.keys() - {"timestamp", "written_at"}} for row in logged.rows]
    found = report(write_rows(file, rows))
    assert (tokens_of(found), found["cache"]["lifetimes"]) == (logged.tokens, None)
    assert found["warnings"] == [f"{file} has no times, so its calls get that of the file"]
