import json
import os
import re

import msgspec
import pytest
from rich.cells import cell_len

import otel_claude_agent as oca
from otel_claude_agent.runs.event_types import Event
from otel_claude_agent.spans import names
from otel_claude_agent.testing import ScriptedAPI
from tests.support.conversations import prose
from tests.support.saved import HOSTILE, SONNET, Saved, agent_run


def test_the_tree(cli, file):
    lines = cli("show", agent_run().write(file)).out.splitlines()
    assert re.fullmatch(r"Trace [0-9a-f]{32} · 2027-01-0. .*", lines[0])
    assert lines[1:-1] == TREE.splitlines()
    assert lines[-1].startswith("Trace summary: 3 model calls (1 retry) · 3 tool calls (1 failed) · 4.0s")


TREE = """\
# step                           0   4.0s   time      in cached    out      cost
1 agent                          ████████   4.0s   3,000    30%    300   $0.0100
2 ├ chat claude-sonnet-4-6       █         500ms   1,000    90%    100   $0.0045
  │   ! Retry attempt=1, reason="run_query"
3 ├ tool Task                     █████     2.5s
4 │ └ agent helper run_query      █████     2.5s   1,000     0%    100   $0.0010
5 │   ├ chat model run_query      █        480ms   1,000     0%    100   $0.0010
6 │   ├ tool run_query             █       400ms
  │   │   args: sql="run_query", run_query=[1, {"deep": null}]
7 │   └ tool run_query             ████     1.5s
  │       failed: tool_error: no table run_query
8 └ chat claude-sonnet-4-6             ██   1.0s   1,000     0%    100   $0.0045
      ! cache miss: system[0] changed at character 1,204 · $0.0020 lost
      fix: Keep the system prompt fixed, and move what varies to after the last
        breakpoint.

"""


@pytest.mark.parametrize("text", [HOSTILE, "語" * 200, "x" * 5000])
def test_the_tree_fits_whatever_the_names(text, cli, file):
    *tree, _ = cli("show", "--include-results", agent_run(text).write(file)).out.split("\n")[:-1]
    assert all(line.isprintable() and cell_len(line) <= 80 for line in tree)


def test_a_replay_is_in_order_of_time_with_subagents_indented(cli, file):
    trace = json.loads(cli("show", "--trace-format=json", agent_run().write(file)).out)["trace"]
    assert [f"{'  ' * event['depth']}{event['type']}" for event in trace["events"]] == [
        *("llm_request", "note", "llm_response", "tool_call"),
        *("  subagent_start", "  llm_request", "  llm_response"),
        *("  tool_call", "  tool_result") * 2,
        *("  subagent_end", "tool_result", "llm_request", "llm_response"),
    ]
    assert trace["events"][7]["args"] == {"sql": "run_query", "run_query": [1, {"deep": None}]}
    assert trace["events"][10]["error"] == "no table run_query"
    assert trace["events"][11]["totalCostUsd"] == 0.001


@pytest.mark.parametrize("shape", [(), ("--trace-format=text",), ("--trace-format=json",)])
def test_flags_choose_what_is_shown_and_win_over_variables(shape, cli, file, monkeypatch):
    saved = Saved()
    saved.tool("query", 0, 1, more={names.TOOL_ARGUMENTS: {"q": "ARGUMENT"}, names.TOOL_RESULT: "RESULT"})

    def shown(*flags):
        done = cli("show", *shape, *flags, saved.write(file))
        assert done.err == ""
        return re.findall("ARGUMENT|RESULT", done.out)

    assert shown() == ["ARGUMENT"]
    assert shown("--no-include-args", "--include-results") == ["RESULT"]
    monkeypatch.setenv("OTEL_CLAUDE_INCLUDE_ARGS", "false")
    assert shown() == []
    assert shown("--include-args") == ["ARGUMENT"]


def test_it_says_why_there_are_no_arguments(cli, file):
    saved = Saved()
    saved.tool("query", 0, 1)
    assert (
        "no tool arguments to show: they are saved only with --capture-content"
        in cli("show", saved.write(file)).err
    )
    assert cli("show", "--no-include-args", file).err == ""


def test_whole_spans_are_those_of_the_console_exporter(cli, file):
    saved = Saved()
    span = saved.tool("query", 0, 1, error="failed", events=[("note", 1, {"n": 1})])
    expected = json.loads(span.to_json())
    del expected["context"]["trace_state"], expected["resource"]["schema_url"]
    assert json.loads(cli("show", "--trace-format=spans", saved.write(file)).out) == expected


def test_a_very_deep_trace_is_shown(cli, file):
    saved, parent = Saved(), None
    for level in range(1500):
        parent = saved.agent("nested", level, 3000 - level, parent)
    assert len(cli("show", "--all", saved.write(file)).out.splitlines()) == 1504


def test_small_commands_import_nothing_heavy(shell):
    agent_run().write(shell.folder / "run.jsonl")
    for arguments in (["--help"], ["show", "run.jsonl"]):
        done = shell.run("python", "-X", "importtime", "-m", "otel_claude_agent", *arguments)
        assert done.returncode == 0
        assert not re.findall(r"\| +(anthropic|opentelemetry|genai_prices|rich.console)\b", done.stderr)


def test_standard_input_and_a_terminal_without_unicode(shell):
    done = shell.otel_claude("show", "-", input=agent_run().text, env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, "")
    assert "3 model calls" in done.stdout


def test_spans_with_no_claude_call_below_them_are_left_out(cli, file):
    saved = Saved()
    saved.span("GET /health", 0, 1)
    request = saved.span("POST /ask", 10, 100)
    saved.span("http send", 90, 91, request)
    saved.span("POST api", 21, 79, saved.chat(20, 80, request))
    spans = "GET /health|POST /ask|chat|http send|POST api"
    shown = cli("show", saved.write(file)).out
    assert re.findall(spans, shown) == ["POST /ask", "chat"]
    assert "--all also shows 3 other spans." in shown
    assert len(re.findall(spans, cli("show", "--all", file).out)) == 5


def test_only_the_errors_the_retries_and_what_is_above_them(cli, file):
    shown = cli("show", "--errors", agent_run().write(file)).out
    assert re.findall(r"^(\d) ", shown, re.M) == ["1", "2", "3", "4", "7"]


def test_many_traces_of_one_kind_are_folded_with_their_totals(cli, file):
    saved = Saved()
    for number in range(100):
        saved.chat(number * 10, number * 10 + 5, cost=0.01, error="refused" if number == 50 else None)
    rows = [row.split() for row in cli("show", saved.write(file)).out.splitlines() if "$" in row]
    assert [(" ".join(row[:5] if row[0] == "⋮" else row[:1]), row[-1]) for row in rows[:-1]] == [
        *((number, "$0.0100") for number in "123"),
        ("⋮ steps 4 to 50", "$0.4700"),
        ("51", "$0.0100"),
        ("⋮ steps 52 to 100", "$0.4900"),
    ]


def test_one_step_keeps_text_as_text(cli, file):
    agent_run(HOSTILE).write(file)
    for number in range(1, 9):
        shown = cli("show", file, "--step", number).out
        assert shown.startswith(f"Step {number} · ")
        assert shown.replace("\n", "").isprintable()
    assert cli("show", file, "--step=9").err == "otel-claude: there is no step 9: the steps are 1 to 8\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("command", [["show"], ["report"], ["report", "--json"], ["compare", "run.jsonl"]])
def test_a_failed_write_gives_one_line(command, shell):
    agent_run().write(shell.folder / "run.jsonl")
    with open("/dev/full", "w") as full:
        done = shell.otel_claude(*command, "run.jsonl", stdout=full)
    expected = "otel-claude: cannot write to standard output: No space left on device\n"
    assert (done.returncode, done.stderr) == (2, expected)


def test_every_event_fits_its_type(cli, file):
    shown = cli("show", agent_run().write(file), "--trace-format=json", "--include-results").out
    events = json.loads(shown)["trace"]["events"]
    # It would drop a key that the type lacks.
    assert msgspec.convert(events, list[Event]) == events


@pytest.mark.parametrize("step", range(1, 9))
def test_a_step_that_is_read_again_is_shown_as_one_that_was_kept(step, cli, file, tmp_path):
    lines = agent_run().write(file).read_text().splitlines()
    pretty = [json.dumps(json.loads(line), indent=1) for line in lines]
    (tmp_path / "pretty").write_text("\n".join(pretty))
    (tmp_path / "mixed").write_text("\n".join([lines[0], *pretty[1:]]))
    shown = [
        cli("show", path, "--step", step).out for path in (file, tmp_path / "pretty", tmp_path / "mixed")
    ]
    assert shown[0].startswith(f"Step {step} ")
    assert shown[0] == shown[1] == shown[2]


def test_a_tool_that_is_read_again_still_borrows_the_content_of_its_repeat(cli, file):
    saved, call = Saved(), {names.TOOL_CALL_ID: "toolu_1"}
    saved.tool("search", 0, 100, None, call | {names.TOOL_INFERRED: True, names.TOOL_RESULT: "three rows"})
    saved.as_tracer("framework").tool("search", 10, 90, None, call)
    assert "three rows" in cli("show", saved.write(file), "--step=1").out


def test_a_step_of_a_long_run_is_shown_as_one_of_a_short_run(cli, file, monkeypatch):
    with oca.configure(save=str(file)), ScriptedAPI(responder=lambda request: "Yes.") as api:
        history, client = [], api.client()
        for turn in range(12):
            history.append({"role": "user", "content": prose(turn, 2000)})
            client.messages.create(model=SONNET, max_tokens=9, messages=history)
            history.append({"role": "assistant", "content": "Yes."})
        client.close()
    short = cli("show", file, "--step=9").out
    assert "Changed since step 8\nIt only grew: 2 blocks added" in short
    for module in ("analysis.rebuilding", "cli.show_step"):
        monkeypatch.setattr(f"otel_claude_agent.{module}.BATCH_CALLS", 2)
    assert cli("show", file, "--step=9").out == short
