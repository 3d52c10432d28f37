"""The real Claude CLI, recorded and replayed."""

import json
import os
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

from otel_claude_agent.loopback import formats
from otel_claude_agent.replay.recording import Recording
from otel_claude_agent.replay.tape import write_tape
from otel_claude_agent.testing import Rejection, Reply, thinking, tool_use
from tests.support.replayed_apps import HANDBOOK, MARKER, MODEL, team_agent, team_model

pytest.importorskip("claude_agent_sdk")
PRESET = {"type": "preset", "preset": "claude_code"}


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-opus-5-6"])
def test_parallel_subagents_and_a_compaction_in_another_folder(api, deck, tmp_path, model):
    def app(folder):
        return lambda: team_agent(
            "/compact", "Go on", model=model, system_prompt=PRESET, cwd=tmp_path / folder
        )

    (tmp_path / "first").mkdir()
    subprocess.run(["git", "init", "--quiet", tmp_path / "the second"], check=True)
    api.responder = team_model
    recorded = deck.record(app("first"))
    assert recorded.result == ("The report is done.", "3 of each")
    assert f"recorded {len(api.requests)} calls" in recorded.said
    assert "The report was written." in deck.tape.read_text()
    assert deck.replay(app("the second")).is_like(recorded)


def compacting_agent():
    return team_agent("/compact", "Go on")


def script_with_one_id(api):
    answers = (tool_use("Bash", {"command": "true"}), "Written.", "<summary>All done.</summary>", "Gone on.")
    api.script(*(Reply(answer, fields={"id": "relay"}) for answer in answers))


def test_a_gateway_that_gives_every_answer_one_id(api, deck, monkeypatch):
    response_of = formats.response_of
    script_with_one_id(api)
    with monkeypatch.context() as patch:
        # It sends no request id, which the scripted API makes from the answer's.
        patch.setattr(formats, "response_of", lambda *given: replace(response_of(*given), headers={}))
        recorded = deck.record(compacting_agent)
    assert "recorded 4 calls" in recorded.said
    assert deck.replay(compacting_agent).is_like(recorded)


def test_a_compaction_that_one_request_id_makes_the_cli_overwrite_fails_the_recording(api, deck):
    script_with_one_id(api)
    recorded = deck.record(compacting_agent)
    assert "left off the tape: 1 call" in recorded.said
    assert "recorded 3 calls" in recorded.said
    assert recorded.outcome.has_failed


def test_a_base_url_in_any_settings_is_passed_by_and_a_change_is_billed(api, deck):
    def app(system):
        Path(".claude").mkdir()
        for name in (".claude/settings.json", "own.json"):
            Path(name).write_text(json.dumps({"env": {"ANTHROPIC_BASE_URL": api.url}}))
        settings = {
            "setting_sources": ["project"],
            "settings": "own.json",
            "env": {"ANTHROPIC_BASE_URL": api.url},
        }
        return team_agent(system_prompt=system, **settings)

    api.responder = team_model
    recorded = deck.record(lambda: app("Be brief."))
    replayed = deck.replay(lambda: app(HANDBOOK * 4))
    assert replayed.result == recorded.result
    assert "first differ at system[1]" in replayed.said
    assert replayed.trace.summary["simulatedCalls"] >= 3
    assert replayed.cost == pytest.approx(deck.live(lambda: app(HANDBOOK * 4)).cost, rel=0.05)
    assert replayed.cost > recorded.cost * 1.1


def refuse_after_a_while(request):
    """The CLI saves a request in the background, and would exit first if the answer took no time."""
    time.sleep(0.5)
    return Rejection(402, "billing_error", "No credit.")


def test_a_refused_call_whose_request_the_cli_did_not_save_fails_the_recording(api, deck):
    api.responder = refuse_after_a_while
    unsaved = {"extra_args": {"no-session-persistence": None}, "env": {"OTEL_LOG_RAW_API_BODIES": ""}}
    recorded = deck.record(lambda: team_agent(**unsaved))
    assert "left off the tape: 1 call" in recorded.said
    assert recorded.outcome.has_failed


@pytest.mark.parametrize("extra_args", [{}, {"no-session-persistence": None}], ids=["saved", "unsaved"])
def test_retries_errors_and_a_call_that_is_not_on_the_tape(api, deck, extra_args):
    def app(*prompts):
        return lambda: team_agent(*prompts, extra_args=extra_args)[0]

    api.script(
        Rejection(529, "overloaded_error"),
        Reply(thinking("Hm."), tool_use("Bash", {"command": "pwd"})),
        "Done",
    )
    api.responder = refuse_after_a_while
    recorded = deck.record(app("More"))
    assert "402" in recorded.result
    replayed = deck.replay(app("More"))
    assert (replayed.cost, "402" in replayed.result, replayed.outcome.lines[1:]) == (recorded.cost, True, [])
    assert '"retries":[529]' in deck.tape.read_text()
    replayed = deck.replay(app("More", "And more"))
    assert "not on the tape" in replayed.result
    assert replayed.outcome.has_failed


def test_the_clis_system_prompt_in_other_blocks_is_no_change(deck):
    """With no base URL, as when it records, the CLI cuts it once more and asks for further betas."""

    def request(*parts, **more):
        system = [{"type": "text", "text": part, "cache_control": MARKER} for part in parts]
        return {"model": MODEL, "system": system, "messages": [{"role": "user", "content": "Hi"}], **more}

    def app(*parts):
        url, headers = f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages", {"user-agent": "claude-cli/2"}
        with urlopen(Request(url, json.dumps(request(*parts)).encode(), headers)) as response:
            return json.load(response)["id"]

    answer = {"id": "msg_1", "content": [], "stop_reason": "end_turn"}
    recorded = request("One.", "Two.", betas="scope")
    write_tape(
        deck.tape,
        [Recording(started_ms=0, answered_ms=0, ended_ms=0, by_agent=True, answer=answer, request=recorded)],
    )
    same = deck.replay(lambda: app("One.\n\nTwo."))
    assert (same.result, same.outcome.lines[1:]) == ("msg_1", [])
    assert "first differs at system[0]" in deck.replay(lambda: app("One.\n\nThree.")).said
