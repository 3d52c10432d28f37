"""Calls that other projects recorded from the real API go onto a tape, and come off it the same."""

from collections import defaultdict

import httpx
import pytest

from otel_claude_agent.replay.in_process import recording, replaying
from otel_claude_agent.testing import capture_spans
from otel_claude_agent.wire.routes import route_of_url
from tests.conftest import UNSERVED_URL
from tests.support.recorded import needs_recordings, recordings

pytestmark = needs_recordings


def send_all(rows, transport):
    """What each call was billed, and how it ended."""
    with httpx.Client(transport=transport) as client, capture_spans() as spans:
        for row, body in rows:
            headers = {"anthropic-beta": row["betas"]} if row["betas"] else {}
            client.post(UNSERVED_URL + row["request_path"], json=body, headers=headers)
    kept = ("gen_ai.usage.", "claude_agent.cost", "claude_agent.usage.", "gen_ai.response.finish")
    return [
        {key: value for key, value in span.attributes.items() if key.startswith(kept)} for span in spans.chats
    ]


def test_each_recording_is_replayed_at_its_own_cost(tmp_path):
    tape, wrong, calls = tmp_path / "real.tape", defaultdict(list), 0
    for name, answered in recordings().items():
        rows = [(row, body) for row, body, *_ in answered if route_of_url(UNSERVED_URL + row["request_path"])]
        answers = (
            httpx.Response(200, headers={"content-type": row["content_type"] or ""}, text=row["response"])
            for row, _ in rows
        )
        if not rows:
            continue
        with recording(tape) as open_tape:
            recorded = send_all(rows, httpx.MockTransport(lambda request: next(answers)))  # noqa: B023
            assert not open_tape.save(has_succeeded=True).has_failed, name
        with replaying(tape) as player:
            replayed = send_all(rows, httpx.MockTransport(lambda request: pytest.fail("It left the replay.")))
        summary, *remarks = player.outcome().lines
        if remarks or replayed != recorded:
            wrong[name] += [
                *remarks,
                *(pair for pair in zip(recorded, replayed, strict=False) if pair[0] != pair[1]),
            ]
        calls += int(summary.split()[1])
    assert not wrong, "\n".join(f"{name}: {found[:1]}" for name, found in wrong.items())
    assert calls > 500
