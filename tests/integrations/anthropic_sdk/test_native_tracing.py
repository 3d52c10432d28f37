"""Living with the SDK's own tracing and with OpenTelemetry's switches."""

import pytest
from opentelemetry import baggage, context
from opentelemetry.instrumentation.utils import suppress_instrumentation
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import otel_claude_agent as oca
from otel_claude_agent.testing import CapturedSpans, Rejection
from tests.support.sdk_calls import MODEL, QUESTION, needs_native_tracing, only


@needs_native_tracing
def test_the_clients_options_are_kept_and_its_chat_span_is_replaced(api, spans):
    own = CapturedSpans()
    client = api.client(open_telemetry={"tracer_provider": own.provider, "conversation_id": "c-1"})
    api.script("Hi")
    api.serve("/v1/messages/count_tokens", {"input_tokens": 3})

    client.messages.create(**QUESTION)
    client.messages.count_tokens(model=MODEL, messages=QUESTION["messages"])

    assert own.tree() == f"chat {MODEL}\nanthropic.messages.count_tokens"
    assert own.chats[0].attributes["gen_ai.conversation.id"] == "c-1"
    assert spans.all == []


@needs_native_tracing
def test_every_attempt_carries_our_span_and_the_baggage(api, spans):
    api.script(Rejection(500, "api_error"), "Hi")
    token = context.attach(baggage.set_baggage("tenant", "7"))
    api.client().messages.create(**QUESTION)
    context.detach(token)

    ids = only(spans.all).context
    expected = (f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}", "tenant=7")
    assert [(each.headers["traceparent"], each.headers["baggage"]) for each in api.requests] == [expected] * 2


@needs_native_tracing
def test_a_traceparent_of_the_programs_is_replaced_as_the_sdk_would(api, spans):
    api.script("Hi")
    api.client().messages.create(**QUESTION, extra_headers={"TraceParent": "stale"})
    assert f"-{only(spans.all).context.span_id:016x}-" in api.requests[0].headers["traceparent"]


@needs_native_tracing
def test_propagation_can_be_turned_off(api, spans):
    api.script("Hi")
    api.client(open_telemetry={"propagation": False}).messages.create(**QUESTION)
    assert len(spans.all) == 1
    assert "traceparent" not in api.requests[0].headers


@needs_native_tracing
def test_an_unsampled_call_says_so_in_its_header(api):
    unsampled = CapturedSpans()
    unsampled.provider.sampler = ALWAYS_OFF
    oca.instrument(tracer_provider=unsampled.provider)
    api.script("Hi")
    api.client().messages.create(**QUESTION)
    assert unsampled.all == []
    assert int(api.requests[0].headers["traceparent"][-2:], 16) & 1 == 0


@needs_native_tracing
@pytest.mark.parametrize("variable", ["", "false"])
@pytest.mark.parametrize(("option", "expected"), [(None, 2), (False, 0), ({"traces": {"enabled": False}}, 0)])
def test_only_an_opt_out_in_code_silences_us(api, spans, monkeypatch, variable, option, expected):
    monkeypatch.setenv("ANTHROPIC_OPEN_TELEMETRY", variable)
    api.script("Hi", "Hi")
    client = api.client(open_telemetry=option)

    client.messages.create(**QUESTION)
    client.with_options(max_retries=0).messages.create(**QUESTION)

    assert len(spans.all) == expected


def test_suppression(api, spans):
    api.script("Hi")
    with suppress_instrumentation():
        api.client().messages.create(**QUESTION)
        oca.traced_tool(len)("")
    assert spans.all == []


@pytest.mark.expects_fault
@pytest.mark.parametrize("method", ["on_start", "on_end"])
def test_a_fault_below_us_is_logged_once_and_never_reaches_the_program(
    api, spans, caplog, monkeypatch, method
):
    def explode(*args, **kwargs):
        raise RuntimeError("my diary")

    monkeypatch.setattr(f"opentelemetry.sdk.trace.SynchronousMultiSpanProcessor.{method}", explode)
    api.script("One", "Two")

    answers = [api.client().messages.create(**QUESTION).content[0].text for _ in range(2)]

    assert answers == ["One", "Two"]
    assert caplog.text.count("internal error") == 1
    assert "diary" not in caplog.text


def test_a_missing_part_of_the_sdk_gives_a_warning_and_the_rest_works(api, monkeypatch, caplog):
    monkeypatch.delattr("anthropic.lib.tools._beta_runner.BaseSyncToolRunner.__run__")
    spans = CapturedSpans()
    oca.instrument(tracer_provider=spans.provider)
    api.script("Hi")

    api.client().messages.create(**QUESTION)

    assert len(spans.chats) == 1
    assert caplog.text.count("has no BaseSyncToolRunner.__run__") == 1
