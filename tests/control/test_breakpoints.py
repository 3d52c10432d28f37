"""Added breakpoints never make a valid request invalid, and change nothing else in it."""

import copy
import gzip
import json

from hypothesis import given
from hypothesis import strategies as st

from otel_claude_agent.control.placement import BreakpointPlacer
from otel_claude_agent.core.fields import blocks_of
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.testing import text, thinking, tool_use
from otel_claude_agent.testing.refusals import why_refused
from otel_claude_agent.wire.breakpoints import with_breakpoints
from otel_claude_agent.wire.routes import MESSAGES, route_of
from tests.support.recorded import RECORDINGS, needs_recordings

MODEL, ROUTE = "claude-sonnet-4-6", route_of("/v1/messages")
LONG = "word " * 1000
TOOLS = [
    {"name": "lookup", "description": LONG, "input_schema": {}},
    {"name": "later", "input_schema": {}, "defer_loading": True},
    {"type": "mcp_toolset", "mcp_server_name": "x", "default_config": {"defer_loading": True}},
    {"type": "mcp_toolset", "mcp_server_name": "y", "configs": {"search": {"defer_loading": True}}},
]
ASKED = [text(LONG), text(""), {"type": "tool_result", "tool_use_id": "1", "content": [text(LONG)]}]
ANSWERED = [text("Yes."), thinking(LONG), tool_use("lookup", id="1"), {"type": "fallback"}]


@st.composite
def valid_requests(draw):
    def some(blocks, least=0):
        return [
            copy.deepcopy(each)
            for each in draw(st.lists(st.sampled_from(blocks), min_size=least, max_size=3))
        ]

    def message():
        role = draw(st.sampled_from(["user", "assistant", "system"]))
        if role == "system":
            return {"role": role, "clear_at": "next_user_message", "content": [text(LONG)]}
        content = draw(st.sampled_from([LONG, None])) or some(ASKED if role == "user" else ANSWERED, 1)
        return {"role": role, "content": content}

    messages = [message() for _ in range(draw(st.integers(1, 5)))]
    request = {
        "model": MODEL,
        "tools": some(TOOLS),
        "system": some([text(LONG)]) or "Hi",
        "messages": messages,
    }
    # The program's own breakpoints go anywhere that leaves the request valid.
    holders = draw(st.lists(st.sampled_from(list(holders_in(request))), max_size=6))
    for holder in holders:
        before = holder.get("cache_control")
        holder["cache_control"] = {"type": "ephemeral", "ttl": draw(st.sampled_from(["5m", "1h"]))}
        if why_refused(request, ROUTE):
            holder["cache_control"] = before
    return request


def holders_in(value):
    if isinstance(value, dict):
        if "role" not in value:
            yield value
        for name in ("tools", "system", "messages", "content"):
            for item in value.get(name) if isinstance(value.get(name), list) else ():
                yield from holders_in(item)


def blocks_in(request):
    said = (block for message in request["messages"] for block in blocks_of(message["content"]))
    return [*(request.get("tools") or ()), *blocks_of(request.get("system")), *said]


def assert_stays_valid(request, ttl, placer):
    """Returns how many breakpoints were added."""
    before = json.dumps(request)
    placement = placer.place(request, MODEL)
    marked = with_breakpoints(MESSAGES, request, placement.additions)
    placer.settle(placement, Usage(0, 0, 0, 50_000))
    assert json.dumps(request) == before
    assert why_refused(marked, ROUTE) is None
    assert {added.ttl for added in placement.additions} <= {"5m", ttl}
    for theirs, ours in zip(blocks_in(request), blocks_in(marked), strict=True):
        kept = {"cache_control": theirs.get("cache_control") or ours.get("cache_control")}
        assert {"cache_control": None, **ours} == {**theirs, **kept}
    return len(placement.additions)


@given(request=valid_requests(), ttl=st.sampled_from(["5m", "1h"]))
def test_made_up_requests_stay_valid(request, ttl):
    placer = BreakpointPlacer(ttl)
    for _ in range(2):
        assert_stays_valid(request, ttl, placer)


@needs_recordings
def test_recorded_requests_stay_valid():
    with gzip.open(RECORDINGS) as lines:
        rows = [row for row in map(json.loads, lines) if row["status"] == 200]
    bodies = [json.loads(row["body"]) if isinstance(row["body"], str) else row["body"] for row in rows]
    requests = [body for body in bodies if "messages" in body and "max_tokens" in body]
    assert [reason for request in requests if (reason := why_refused(request, ROUTE))] == []

    added = 0
    for request in requests:
        # Long enough to be cached, so that every block is a candidate.
        padded = {**request, "tools": [TOOLS[0], *(request.get("tools") or ())]}
        placer = BreakpointPlacer()
        added += bool(assert_stays_valid(padded, "5m", placer) + assert_stays_valid(padded, "5m", placer))
    assert added > 0.7 * len(requests) > 400
