"""Spans that are not ours, on their way through our destinations."""

import pytest
from opentelemetry.trace import Status, StatusCode

import otel_claude_agent as oca
from otel_claude_agent.testing import CapturedSpans

KEY = "sk-ant-api03-" + "x1" * 20
# A scope, attributes, and the name of an event.
SPANS = [
    ("any", {"gen_ai.operation.name": "chat", "gen_ai.input.messages": "PRIVATE", "other": "PRIVATE"}, "x"),
    ("any", {"openinference.span.kind": "LLM", "input.value": "PRIVATE", "amount": 987654321}, "exception"),
    ("any", {"traceloop.entity.input": "PRIVATE"}, "x"),
    ("any", {"system_prompt": "PRIVATE"}, "gen_ai.user.message"),
    ("pydantic-ai", {"final_result": "PRIVATE"}, "x"),
]


@pytest.mark.parametrize("with_content", [False, True])
def test_genai_spans_keep_their_content_only_with_capture_and_secrets_never(tmp_path, with_content):
    own = CapturedSpans()
    oca.instrument(tracer_provider=own.provider)
    with oca.configure(save=tmp_path / "run.jsonl", capture_content=with_content):
        for scope, attributes, event in SPANS:
            span = own.provider.get_tracer(scope).start_span("step", attributes={**attributes, "note": KEY})
            span.add_event(event, {"content": "PRIVATE", "exception.message": "PRIVATE"})
            span.set_status(Status(StatusCode.ERROR, "PRIVATE"))
            span.end()
        counted = {"gen_ai.usage.input_tokens": 4321, "gen_ai.request.model": "the-model"}
        own.tracer.start_span("chat", attributes=counted).end()
        plain = {"order": "KEPT", "gen_ai.conversation.id": "c", "db.password": "hunter2", "odd": "\ud800"}
        own.tracer.start_span("job", attributes=plain).end()

    saved = (tmp_path / "run.jsonl").read_text()
    assert (saved.count("\n"), "PRIVATE" in saved, "987654321" in saved) == (7, with_content, with_content)
    assert [text in saved for text in ("4321", "the-model", "KEPT", KEY, "hunter2")] == [True] * 3 + [
        False
    ] * 2
    assert all(span.attributes["note"] == KEY for span in own.all[: len(SPANS)])
