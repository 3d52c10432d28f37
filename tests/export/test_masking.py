"""No field of a span takes a secret to our destinations."""

import re

import anthropic
import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

import otel_claude_agent as oca
from tests.support.sdk_calls import QUESTION


def key(place):
    return f"sk-ant-{place}-CANARY-0123456789"


@pytest.mark.parametrize("has_own_provider", [False, True])
def test_every_field_is_masked(api, file, monkeypatch, has_own_provider):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "db.password=resource-CANARY")
    resource = Resource.create({"process.command_args": ["app", "--password", "argument-CANARY"]})
    provider = TracerProvider(resource=resource) if has_own_provider else None

    def add_to_our_span(request):
        trace.get_current_span().set_attribute("hook.note", key("hook"))
        trace.get_current_span().add_event("sending", {"authorization": "header-CANARY"})

    api.script("Yes.")
    client = api.client(http_client=anthropic.DefaultHttpxClient(event_hooks={"request": [add_to_our_span]}))
    with oca.configure(save=file), oca.instrument(tracer_provider=provider):
        tracer = trace.get_tracer("app", None, provider, None, {"scope.note": key("scope")})
        link = trace.Link(trace.SpanContext(1, 1, True), {"link.note": key("link")})
        attributes = {"user.pin": 7700123, "llm_time_to_first_token": 0.25, "page_token": "page-2"}
        token = context.attach(baggage.set_baggage("user.id", key("baggage")))
        with tracer.start_as_current_span(
            f"GET /?token={key('name')}", attributes=attributes, links=[link]
        ) as span:
            span.add_event(f"saw {key('event')}")
            with oca.labels(customer=key("label"), api_key="named-CANARY"):
                client.messages.create(**QUESTION, stop_sequences=[key("stop")])
        context.detach(token)

    saved = file.read_text()
    assert re.findall(r"\w+-CANARY|\"7700123", saved) == []
    assert [kept for kept in ("hook.note", "link.note", "0.25", "page-2") if kept not in saved] == []
