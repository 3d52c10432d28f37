"""Whose call it is, and which rows are copies: forks, side questions, subagents and joined files."""

import copy
import re

import pytest

from tests.support.transcripts import Transcript, write_rows


def delegating(subagent_id):
    main = Transcript()
    main.ask()
    main.answer(0, 8000, tool="Task")
    subagent = Transcript(second=main.second, agentId=subagent_id)
    subagent.ask()
    subagent.answer(0, 5000, output=70)
    return main, subagent


def finish(main, subagent_id):
    main.second += 5
    main.result("Done", toolUseResult={"agentId": subagent_id})
    main.answer(8000, 100)


def calls_by_agent(found):
    return {row["name"]: row["modelCalls"] for row in found["agents"]}


@pytest.mark.parametrize("session_is_there", [True, False])
def test_side_questions_add_only_their_own_calls(session_is_there, report, tmp_path):
    main = Transcript()
    main.ask()
    main.answer(0, 9000)
    if session_is_there:
        main.write(tmp_path / "first.jsonl")
    for name in ("aside_question-1", "aside_question-2"):
        side = Transcript(second=main.second, agentId=name)
        side.rows = [row | {"isSidechain": True, "agentId": name, "requestId": name} for row in main.rows]
        side.ask()
        side.answer(9000, fresh=20)
        side.write(tmp_path / "first" / "subagents" / f"agent-{name}.jsonl")
    expected = {"(main agent)": 1, "subagent": 2} if session_is_there else {"subagent": 3}
    assert calls_by_agent(report(tmp_path)) == expected


def test_a_session_brings_its_own_subagents_from_beside_it_and_no_others(report, cli, tmp_path):
    main, subagent = delegating("a1")
    finish(main, "a1")
    subagent.write(tmp_path / "agent-a1.jsonl")
    for session, name in (("first", "warmup"), ("second", "stranger")):
        unnamed = Transcript(session, second=50, agentId=name)
        unnamed.answer(fresh=400)
        unnamed.write(tmp_path / f"agent-{name}.jsonl")
    path = main.write(tmp_path / "renamed.jsonl")
    assert calls_by_agent(report(path)) == {"(main agent)": 2, "subagent": 2}
    assert re.search(r"execute_tool Task .*\n.*│ └ invoke_agent subagent", cli("show", path, columns=120).out)


@pytest.mark.parametrize("has_own_file", [True, False])
def test_a_subagent_in_progress_rows_counts_once(has_own_file, report, cli, tmp_path):
    main, subagent = delegating("a1")
    launcher = main.rows[-1]["message"]["content"][0]["id"]
    for row in copy.deepcopy(subagent.rows):
        inner = {key: row[key] for key in ("type", "timestamp", "uuid", "message", "requestId") if key in row}
        data = {"type": "agent_progress", "agentId": "a1", "message": inner}
        main.row("progress", parentToolUseID=launcher, data=data)
    main.row("progress", data={"type": "hook_progress", "message": "Running"})
    finish(main, "a1")
    path = main.write(tmp_path / "first.jsonl")
    if has_own_file:
        subagent.rows[-1]["message"]["usage"]["output_tokens"] = 90
        subagent.write(tmp_path / "first" / "subagents" / "agent-a1.jsonl")
    found = report(path)
    assert calls_by_agent(found) == {"(main agent)": 2, "subagent": 1}
    summary = found["summary"]
    assert (summary["tokensOut"], summary["cacheFaults"], found["warnings"]) == (
        90 if has_own_file else 70,
        0,
        [],
    )
    assert re.search(r"execute_tool Task .*\n.*│ └ invoke_agent", cli("show", path, columns=120).out)


def interleaved(*transcripts):
    return [row for rows in zip(*(each.rows for each in transcripts), strict=True) for row in rows]


def two_calls(transcript, size):
    transcript.ask()
    transcript.answer(0, size, tool="Read")
    transcript.result("x" * 300)
    transcript.answer(size, 100)
    return transcript


def test_sessions_in_one_file_give_what_they_do_apart(report, tmp_path):
    one, other = two_calls(Transcript("one"), 20_000), two_calls(Transcript("other"), 30_000)
    apart = report(one.write(tmp_path / "one.jsonl"), other.write(tmp_path / "other.jsonl"))
    assert apart["summary"]["cacheFaults"] == 0
    for rows in (one.rows + other.rows, interleaved(one, other)):
        assert report(write_rows(tmp_path / "both.jsonl", rows)) == apart


def test_early_subagents_with_no_id_are_told_apart_by_their_parents(report, file):
    subagents = [two_calls(Transcript(isSidechain=True), size) for size in (20_000, 30_000)]
    found = report(write_rows(file, interleaved(*subagents)))
    assert (found["traces"], found["summary"]["cacheFaults"]) == (2, 0)


def test_output_that_an_old_version_did_not_save_is_not_blamed_on_a_stream(cli, file):
    old = Transcript()
    old.ask()
    old.answer(0, 9000, output=1)["message"]["stop_reason"] = None
    shown = cli("report", old.write(file), columns=200).out
    assert "not known: Claude Code saved them before their output was counted" in shown
    assert "stream" not in shown


def test_a_new_type_of_row_is_no_damage_but_a_broken_answer_is(report, file):
    transcript = two_calls(Transcript(), 9000)
    transcript.row("reminder", message="Stretch", timestamp=17)
    assert report(transcript.write(file))["warnings"] == []
    transcript.row("assistant", message="Stretch")
    assert report(transcript.write(file))["warnings"] == [
        f"{file}: line 6 is torn or damaged; the rest was read"
    ]


@pytest.mark.parametrize("count", ["9000", 9000.5, -1])
def test_a_count_that_is_no_whole_number_is_damage_and_not_0(count, report, file):
    transcript = two_calls(Transcript(), 9000)
    transcript.rows[-1]["message"]["usage"]["cache_read_input_tokens"] = count
    assert report(transcript.write(file))["warnings"] == [
        f"{file}: line 4 is torn or damaged; the rest was read"
    ]


def test_a_transcript_whose_only_call_is_damaged_says_so(cli, file):
    transcript = Transcript()
    transcript.ask()
    transcript.answer(0, "many")
    done = cli("report", transcript.write(file))
    assert done.err == f"otel-claude: {file} holds no model call: line 2 is torn or damaged\n"
