import asyncio
import json
import secrets

import anthropic
import pytest

from otel_claude_agent.loopback.streams import server_sent_event
from tests.support.sdk_calls import MODEL, USAGE, needs_current_sdk, tokens

FULL_PRICE = (10 * 3 + 100 * 0.3 + 20 * 3.75 + 7 * 15) / 1e6


def test_batch_results_count_once_at_half_price(api, spans):
    message = {"type": "message", "role": "assistant", "model": MODEL, "content": [], "usage": USAGE}
    results = [{"type": "succeeded", "message": {**message, "id": secrets.token_hex()}} for _ in range(2)]
    lines = [json.dumps({"custom_id": "c", "result": result}) for result in [*results, {"type": "expired"}]]
    path = "/v1/messages/batches/b1"
    api.serve(path, {"id": "b1", "results_url": f"{api.url}{path}/results"})
    api.serve(f"{path}/results", "\n".join(lines).encode(), "application/x-jsonl")

    async def read_again():
        async with api.async_client() as client:
            return [result async for result in await client.beta.messages.batches.results("b1")]

    assert next(api.client().messages.batches.results("b1")).custom_id == "c"
    assert len(spans.chats) == 1
    assert len(asyncio.run(read_again())) == 3

    assert [tokens(span) for span in spans.chats] == [(130, 7)] * 2
    assert spans.chats[0].attributes["claude_agent.usage.source"] == "batch"
    assert spans.chats[1].attributes["claude_agent.cost.usd"] == pytest.approx(FULL_PRICE / 2)


@needs_current_sdk
@pytest.mark.parametrize("knows_model", [True, False])
def test_managed_agent_events_count_once(api, spans, knows_model):
    session, start, end = (secrets.token_hex() for _ in range(3))
    events = [
        {"type": "span.model_request_start", "id": start, "processed_at": "2027-01-02T10:00:00Z"},
        {
            "type": "span.model_request_end",
            "id": end,
            "model_request_start_id": start,
            "model_usage": USAGE,
            "processed_at": "2027-01-02T10:00:01.5Z",
        },
    ]
    api.serve(
        f"/v1/sessions/{session}", {"type": "session", "id": session, "agent": {"model": {"id": MODEL}}}
    )
    api.serve(f"/v1/sessions/{session}/events", {"data": events, "next_page": None})
    api.serve(
        f"/v1/sessions/{session}/events/stream", b"".join(map(server_sent_event, events)), "text/event-stream"
    )
    sessions = api.client().beta.sessions

    if knows_model:
        sessions.retrieve(session)
    readers = [sessions.events.stream, sessions.events.list]
    for read in readers if knows_model else reversed(readers):
        assert len(list(read(session))) == 2
        assert len(spans.chats) == 1

    span = spans.chats[0]
    assert (tokens(span), span.end_time - span.start_time) == ((130, 7), 1_500_000_000)
    assert span.attributes["claude_agent.usage.source"] == "managed_agent"
    assert span.attributes["gen_ai.conversation.id"] == session
    assert span.attributes.get("claude_agent.cost.usd") == (
        pytest.approx(FULL_PRICE) if knows_model else None
    )


@needs_current_sdk
def test_a_managed_agents_tool_has_our_span(api, spans):
    @anthropic.beta_async_tool
    async def count(item: str) -> str:
        """Count an item."""
        return "3"

    when = {"processed_at": "2027-01-02T10:00:00Z"}
    asked = {"type": "agent.custom_tool_use", "id": "e1", "name": "count", "input": {"item": "tea"}, **when}
    api.serve("/v1/sessions/s1", {"type": "session", "id": "s1", "status": "running"})
    idle = {
        "type": "session.status_idle",
        "id": "e2",
        "stop_reason": {"type": "requires_action", "event_ids": ["e1"]},
    }
    api.serve("/v1/sessions/s1/events", {"data": [asked, {**idle, **when}], "next_page": None})
    api.serve("/v1/sessions/s1/events/stream", b"", "text/event-stream")

    async def main():
        async with (
            api.async_client(open_telemetry={"tracer_provider": spans.provider}) as client,
            asyncio.timeout(30),
        ):
            async for _ in client.beta.sessions.events.tool_runner("s1", tools=[count]):
                break

    asyncio.run(main())
    assert {(span.name, span.attributes["gen_ai.tool.call.id"]) for span in spans.tools} == {
        ("execute_tool count", "e1")
    }
