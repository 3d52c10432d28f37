"""How what-ifs, paid failures and "Nothing to fix" are said."""

import pytest

from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply
from tests.support.conversations import HANDBOOK, MODEL
from tests.support.saved import Saved
from tests.support.transcripts import Transcript

JUDGED = {names.REQUEST_FINGERPRINT: 7}
JOB = """
    import anthropic

    client = anthropic.Anthropic()
    for number in range(24):
        question = {"role": "user", "content": f"Which team answers ticket {number % 3}?"}
        client.messages.create(model="claude-opus-4-6", max_tokens=9, messages=[question])
"""


def words(shown):
    return " ".join(shown.out.split())


def test_a_job_of_small_calls_gets_what_ifs_in_the_trace_and_the_report(shell, api, file, cli, report):
    api.responder = lambda request: "billing"
    shell.write("job.py", JOB)
    traced = shell.otel_claude("run", "--trace", "--save", file, "python", "job.py")
    last_line = traced.stderr.splitlines()[-1]
    assert last_line.startswith("What if: ")
    assert "job.py:7" in last_line

    found = report(file)
    assert [each["kind"] for each in found["whatIfs"]] == ["model", "duplicates", "batch"]
    assert {each["site"] for each in found["whatIfs"]} == {"job.py:7"}
    assert (found["nothingToFix"], found["coverage"]["complete"]) == (False, True)
    shown = words(cli("report", file))
    assert "Nothing to fix" not in shown
    for what_if in found["whatIfs"]:
        assert all(" ".join(what_if[key].split()) in shown for key in ("advice", "code", "check"))


def test_nothing_to_fix_says_what_was_looked_at(file, cli, report):
    saved = Saved()
    saved.chat(0, 1, more=JUDGED, tokens=(255, 10))
    assert report(saved.write(file))["coverage"] == {"complete": True, "judgedCalls": 1, "unjudgedCalls": {}}
    shown = words(cli("report", file))
    assert "Nothing to fix in 1 call" in shown
    assert all(
        subject in shown for subject in ("caching", "batch", "duplicate", "model", "thinking", "images")
    )


@pytest.mark.parametrize(
    ("obstacle", "options"),
    [
        ("unpriced", {"more": JUDGED, "tokens": (10, 10), "model": "house-model", "cost": None}),
        ("unpriced", {"more": JUDGED, "tokens": (10, 10), "model": "house-model", "cost": 0.5}),
        ("no_fingerprints", {"tokens": (10, 10)}),
        ("no_fingerprints", {"more": JUDGED, "tokens": (256, 10)}),
    ],
)
def test_nothing_to_fix_is_not_said_of_a_call_that_was_not_judged(file, cli, report, obstacle, options):
    saved = Saved()
    saved.chat(0, 1, more=JUDGED, tokens=(10, 10))
    saved.chat(2, 3, **options)
    found = report(saved.write(file))
    assert found["coverage"] == {"complete": False, "judgedCalls": 1, "unjudgedCalls": {obstacle: 1}}
    assert found["nothingToFix"] is False
    shown = words(cli("report", file))
    assert "Nothing to fix" not in shown
    assert "1 of 2 calls could not be judged" in shown


def test_nor_of_a_call_without_usage_or_of_a_transcript(file, report, tmp_path):
    saved = Saved()
    saved.span("chat", 0, 1, attributes={names.OPERATION: names.CHAT, names.REQUEST_MODEL: MODEL})
    assert report(saved.write(file))["coverage"]["unjudgedCalls"] == {"no_usage": 1}
    transcript = Transcript()
    transcript.ask()
    transcript.answer(written=5000, output=10)
    transcript.write(tmp_path / "session.jsonl")
    assert report(tmp_path / "session.jsonl")["coverage"]["unjudgedCalls"] == {"transcript": 1}


def test_nor_of_a_run_that_was_saved_before_requests_had_fingerprints(played, report):
    run = played(lambda world: world.ask("Yes.", "Is it late?", system=HANDBOOK))
    assert run.json["nothingToFix"]
    run.file.write_text(run.file.read_text().replace(names.REQUEST_FINGERPRINT, "other"))
    assert report(run.file)["coverage"]["unjudgedCalls"] == {"no_request_fingerprint": 1}


def test_streams_that_broke_or_were_left_get_a_line(played, cli):
    def app(world):
        world.ask("Fine.", "First?")
        request = {"model": MODEL, "max_tokens": 99, "system": HANDBOOK}
        world.api.script(Reply("Broken off.", break_after=3, break_with="overloaded_error"), "Never read.")
        with (
            pytest.raises(Exception, match="scripted stream failed"),
            world.client.messages.stream(messages=[{"role": "user", "content": "A?"}], **request) as stream,
        ):
            stream.until_done()
        with world.client.messages.stream(messages=[{"role": "user", "content": "B?"}], **request) as stream:
            next(iter(stream))

    run = played(app)
    paid = run.json["paidFailures"]
    assert paid == {"calls": 2, "costUsd": pytest.approx(2 * 3001 * 3e-6), "incomplete": True, "firstStep": 2}
    assert "2 calls failed or were abandoned, and still cost at least $0.0180" in words(
        cli("report", run.file)
    )
