"""A light span must give our destinations what a span of the SDK's would."""

import anthropic
import pytest
from opentelemetry import context, propagate, trace
from opentelemetry.sdk.trace import SpanProcessor

import otel_claude_agent as oca
from otel_claude_agent.export.destination import Destination
from otel_claude_agent.export.feed import Moment
from otel_claude_agent.spans.light_span import LightSpan
from otel_claude_agent.testing import CapturedSpans, Rejection
from otel_claude_agent.tracing import owner

TRACE, PARENT = "ab" * 16, "cd" * 8


class Steps(Destination):
    def __init__(self):
        self.ended = []

    def take(self, message, encoded, *, from_child=False):
        if message.moment is Moment.ENDED:
            self.ended.append(message.step)


class Processor(SpanProcessor):
    def __init__(self):
        self.ended = []

    def on_end(self, span):
        self.ended.append(span)


@pytest.fixture
def traced_call(api, tmp_path):
    """Makes a call under `configure`. Gives the span that an HTTP hook saw, and the steps."""

    def call(hook=lambda span: None, *, processor=None, headers=None, answer="Hello"):
        seen, steps = [], Steps()
        api.script(answer)

        def on_request(request):
            seen.append(trace.get_current_span())
            hook(seen[-1])

        http_client = anthropic.DefaultHttpxClient(event_hooks={"request": [on_request]})
        with oca.configure(save=tmp_path / "run.jsonl"):
            owner.current().options.feeds[0].outlet.add(steps)
            if processor:
                trace.get_tracer_provider().add_span_processor(processor)
            token = context.attach(propagate.extract(headers or {}))
            try:
                anthropic.Anthropic(http_client=http_client, max_retries=0).messages.create(
                    model="claude-sonnet-4-6", max_tokens=9, messages=[{"role": "user", "content": "Hi"}]
                )
            except anthropic.APIError:
                pass
            finally:
                context.detach(token)
        return seen[0], steps.ended

    return call


def comparable(step):
    varying = (
        "claude_agent.run.id",
        "gen_ai.response.id",
        "anthropic.request.id",
        "claude_agent.code.callers",
        "claude_agent.request.fingerprint",
    )
    return {
        "attributes": {name: value for name, value in step.attributes.items() if name not in varying},
        "events": [(event.name, event.attributes.keys()) for event in step.events],
        "resource": step.resource.keys(),
        **{
            name: getattr(step, name)
            for name in (
                *("name", "parent_id", "kind", "status", "status_message", "links", "trace_state"),
                *("sampled", "scope", "scope_version", "export_details"),
            )
        },
    }


HOOKS = {
    "nothing": lambda span: None,
    "an attribute": lambda span: span.set_attribute("tenant", "acme"),
    "attributes, one of them ours": lambda span: span.set_attributes({"a": [1], "server.address": "x"}),
    "an event": lambda span: span.add_event("sent", {"bytes": 9}),
    "an exception": lambda span: span.record_exception(ValueError("odd")),
    "a link": lambda span: span.add_link(trace.SpanContext(1, 2, True)),
    "a name": lambda span: span.update_name(f"{span.name} again"),
    "the status OK": lambda span: span.set_status(trace.StatusCode.OK),
    "the status ERROR": lambda span: span.set_status(trace.Status(trace.StatusCode.ERROR, "mine")),
}


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("headers", [{}, {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "a=b"}])
@pytest.mark.parametrize("hook", HOOKS)
def test_the_step_is_the_same_whatever_the_program_does_to_the_span(traced_call, hook, headers, fails):
    given = {"headers": headers, "answer": Rejection(400) if fails else "Hello"}
    light, (light_step,) = traced_call(HOOKS[hook], **given)
    whole, (whole_step,) = traced_call(HOOKS[hook], processor=Processor(), **given)

    assert [type(span) is LightSpan for span in (light, whole)] == [True, False]
    assert comparable(light_step) == comparable(whole_step)
    ids = light.get_span_context()
    assert (light_step.trace_id, light_step.span_id) == (f"{ids.trace_id:032x}", f"{ids.span_id:016x}")
    assert ids.trace_flags == whole.get_span_context().trace_flags
    assert light_step.failed == ((fails and hook != "the status OK") or hook == "the status ERROR")
    assert not light.is_recording()


def test_child_spans_and_trace_headers_point_to_it(traced_call):
    headers = {}

    def hook(span):
        propagate.inject(headers)
        trace.get_tracer("app").start_span("child").end()

    _, (child, call) = traced_call(hook)
    assert (child.trace_id, child.parent_id) == (call.trace_id, call.span_id)
    assert headers["traceparent"].startswith(f"00-{call.trace_id}-{call.span_id}-")


def test_a_parent_that_is_not_sampled_is_followed(traced_call):
    span, (step,) = traced_call(headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
    assert (step.sampled, step.trace_id, step.parent_id) == (False, TRACE, PARENT)
    assert not span.get_span_context().trace_flags.sampled
    assert step.attributes["gen_ai.usage.input_tokens"] > 0


def test_a_sampler_is_applied(traced_call, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    _, (step,) = traced_call()
    assert not step.sampled


def test_a_limit_is_applied(traced_call, monkeypatch):
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "6")
    _, (step,) = traced_call()
    assert step.attributes["gen_ai.request.model"] == "claude"


def test_the_programs_processor_and_provider_get_whole_spans(traced_call):
    processor, own = Processor(), CapturedSpans()
    traced_call(processor=processor)
    oca.instrument(tracer_provider=own.provider)
    traced_call()
    for (span,) in (processor.ended, own.all):
        assert span.attributes["claude_agent.cost.usd"] > 0
