"""A tool loop under one span of another tracer, which sends to the loopback address in OWN_COLLECTOR."""

import contextlib
import os
import sys

OWN = os.environ["OWN_COLLECTOR"]


def own_processor():
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    return BatchSpanProcessor(OTLPSpanExporter(f"{OWN}/v1/traces"))


def with_logfire(*, instruments=False):
    import logfire

    logfire.configure(
        send_to_logfire=False, console=False, metrics=False, additional_span_processors=[own_processor()]
    )
    if instruments:
        logfire.instrument_anthropic()
    return logfire.span("own-job")


def with_phoenix(*, instruments=False):
    from phoenix.otel import register

    provider = register(endpoint=f"{OWN}/v1/traces", batch=True, verbose=False, auto_instrument=instruments)
    return provider.get_tracer("shop").start_as_current_span("own-job")


@contextlib.contextmanager
def with_langfuse():
    from langfuse import Langfuse

    client = Langfuse(public_key="pk-none", secret_key="sk-none", base_url=OWN)
    with client.start_as_current_observation(name="own-job", input="Is it raining in Bergen?"):
        yield
    client.flush()


@contextlib.contextmanager
def with_sentry():
    import sentry_sdk

    sentry_sdk.init(OWN.replace("://", "://none@") + "/7", traces_sample_rate=1)
    with sentry_sdk.start_span(name="own-job"):
        yield
    sentry_sdk.flush()


@contextlib.contextmanager
def with_datadog(*, as_provider=False):
    switched_off = ("INSTRUMENTATION_TELEMETRY", "REMOTE_CONFIGURATION", "CRASHTRACKING", "LLMOBS")
    os.environ.update({f"DD_{feature}_ENABLED": "false" for feature in switched_off})
    os.environ["DD_TRACE_OTEL_ENABLED"] = str(as_provider)
    os.environ["DD_TRACE_AGENT_URL"], os.environ["DD_DOGSTATSD_URL"] = OWN, OWN.replace("http", "udp")
    import ddtrace.auto
    import ddtrace.trace

    with ddtrace.trace.tracer.trace("own-job"):
        yield
    ddtrace.trace.tracer.flush()


def with_instrumentor(module, *classes):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider

    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(own_processor())
    for name in classes:
        getattr(__import__(module, fromlist=[name]), name)().instrument()
    return trace.get_tracer("shop").start_as_current_span("own-job")


CONTRIB = "opentelemetry.instrumentation"
TRACERS = {
    "logfire": with_logfire,
    "logfire on anthropic": lambda: with_logfire(instruments=True),
    "phoenix": with_phoenix,
    "phoenix on anthropic": lambda: with_phoenix(instruments=True),
    "langfuse": with_langfuse,
    "sentry": with_sentry,
    "datadog": with_datadog,
    "datadog as the provider": lambda: with_datadog(as_provider=True),
    "traceloop": lambda: with_instrumentor(f"{CONTRIB}.anthropic", "AnthropicInstrumentor"),
    "openinference": lambda: with_instrumentor(
        "openinference.instrumentation.anthropic", "AnthropicInstrumentor"
    ),
    "httpx": lambda: with_instrumentor(
        f"{CONTRIB}.httpx", "HTTPXClientInstrumentor", "HTTPX2ClientInstrumentor"
    ),
    "botocore": lambda: with_instrumentor(f"{CONTRIB}.botocore", "BotocoreInstrumentor"),
}

with TRACERS[sys.argv[1]]():
    import anthropic

    on_bedrock = sys.argv[1] == "botocore"
    client = (
        anthropic.AnthropicBedrock(base_url=os.environ["ANTHROPIC_BASE_URL"])
        if on_bedrock
        else anthropic.Anthropic()
    )
    history = [{"role": "user", "content": "Is it raining in Bergen?"}]
    tools = [{"name": "get_weather", "input_schema": {"type": "object"}}]
    request = {"model": "claude-sonnet-4-6", "max_tokens": 99, "tools": tools, "messages": history}
    (asked,) = client.messages.create(**request).content
    history.append({"role": "assistant", "content": [asked]})
    history.append(
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": asked.id, "content": "Drizzle"}]}
    )
    with client.messages.stream(**request) as stream:
        print("".join(stream.text_stream))
