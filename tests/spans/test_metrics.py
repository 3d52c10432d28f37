import anthropic
import pytest
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs import export as log_export
from opentelemetry.sdk._logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON

import otel_claude_agent as oca
from otel_claude_agent.testing import CapturedSpans, Rejection, Reply, tool_use
from tests.support.sdk_calls import MODEL, QUESTION, USAGE

InMemoryLogs = getattr(log_export, "InMemoryLogRecordExporter", None) or log_export.InMemoryLogExporter


@anthropic.beta_tool
def fail() -> str:
    """Never works."""
    raise ValueError("my diary")


def run_agent(api):
    usage = {**USAGE, "output_tokens_details": {"thinking_tokens": 3}}
    api.script(
        Reply("Some words that take several chunks.", tool_use("fail"), usage=usage),
        Rejection(403, "permission_error", "my diary"),
    )
    with pytest.raises(anthropic.PermissionDeniedError):
        api.client().beta.messages.tool_runner(**QUESTION, tools=[fail], stream=True).until_done()


def points_of(reader):
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    return {metric.name: list(metric.data.data_points) for metric in scope.metrics}


@pytest.mark.parametrize("sampler", [ALWAYS_ON, ALWAYS_OFF], ids=["sampled", "unsampled"])
def test_metrics_are_exact_whatever_is_sampled(api, sampler):
    reader, spans = InMemoryMetricReader(), CapturedSpans()
    spans.provider.sampler = sampler
    oca.instrument(tracer_provider=spans.provider, meter_provider=MeterProvider([reader]))

    run_agent(api)

    points = points_of(reader)
    totals = {
        name.removeprefix("gen_ai.").removeprefix("client.inference."): sum(
            point.value
            if hasattr(point, "value")
            else point.count
            if "time" in name or "duration" in name
            else point.sum
            for point in each
        )
        for name, each in points.items()
    }
    assert totals == {
        "duration": 2,
        "time_to_first_chunk": 1,
        "time_per_output_chunk": 1,
        "operation.input_tokens": 130,
        "operation.output_tokens": 7,
        "usage.input_tokens": 130,
        "usage.output_tokens": 7,
        "usage.cache_read.input_tokens": 100,
        "usage.cache_write.input_tokens": 20,
        "usage.reasoning.output_tokens": 3,
        "claude_agent.cost": pytest.approx((10 * 3 + 100 * 0.3 + 20 * 3.75 + 7 * 15) / 1e6),
        "execute_tool.duration": 1,
        "invoke_agent.duration": 1,
        "invoke_agent.inference_calls": 2,
        "invoke_agent.tool_calls": 1,
    }
    worked, failed = points["gen_ai.client.inference.operation.input_tokens"]
    assert (failed.count, failed.attributes["error.type"]) == (1, "permission_error")
    assert points["gen_ai.client.inference.usage.input_tokens"][0].attributes == {
        **worked.attributes,
        "gen_ai.token.modality": "unknown",
    }
    assert worked.attributes["gen_ai.response.model"] == MODEL
    (tool,) = points["gen_ai.execute_tool.duration"]
    assert tool.attributes == {
        "gen_ai.tool.name": "fail",
        "gen_ai.tool.type": "function",
        "error.type": "tool_error",
    }
    assert (tool.explicit_bounds[0], tool.explicit_bounds[-1]) == (0.01, 81.92)


def test_dollars_lost_by_cause(api):
    reader = InMemoryMetricReader()
    oca.instrument(meter_provider=MeterProvider([reader]))
    api.script("Hi", "Hi")
    for minute in (1, 2):
        prompt = f"It is 10:0{minute}. " + "Count every metric. " * 400
        system = [{"type": "text", "text": prompt, "cache_control": {"type": "ephemeral"}}]
        api.client().messages.create(**QUESTION, system=system)

    (lost,) = points_of(reader)["claude_agent.cache.lost"]
    written = api.billed[1]["usage"]["cache_creation_input_tokens"]
    assert lost.attributes["claude_agent.cache.cause"] == "system_changed"
    assert lost.value == pytest.approx(written * (3.75 - 0.3) / 1e6, rel=0.01)


@pytest.mark.parametrize("mode", ["NO_CONTENT", "SPAN_ONLY", "EVENT_ONLY", "SPAN_AND_EVENT"])
def test_log_events_hold_content_only_where_asked(api, monkeypatch, mode):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", mode)
    exporter, provider, spans = InMemoryLogs(), LoggerProvider(), CapturedSpans()
    provider.add_log_record_processor(SimpleLogRecordProcessor(exporter))
    oca.instrument(tracer_provider=spans.provider, logger_provider=provider)

    run_agent(api)

    records = [each.log_record for each in exporter.get_finished_logs()]
    assert [(record.event_name, record.severity_number.value) for record in records] == [
        ("gen_ai.client.inference.operation.details", 5),
        ("gen_ai.execute_tool.exception", 13),
        ("gen_ai.client.inference.exception", 13),
        ("gen_ai.client.inference.operation.details", 5),
        ("gen_ai.invoke_agent.exception", 13),
    ]
    assert records[0].span_id == spans.chats[0].context.span_id
    assert records[0].attributes["gen_ai.usage.input_tokens"] == 130
    for private in ("Hello", "my diary"):
        assert (private in str([record.attributes for record in records])) is ("EVENT" in mode)
        assert (private in str([span.to_json() for span in spans.all])) is ("SPAN" in mode)


def test_retries_their_wait_and_the_share_of_a_limit_in_use(api):
    def limit(remaining):
        prefix = "anthropic-ratelimit-requests"
        return {f"{prefix}-limit": "50", f"{prefix}-remaining": str(remaining), "retry-after-ms": "20"}

    reader = InMemoryMetricReader()
    oca.instrument(meter_provider=MeterProvider([reader]))
    ramp = Rejection(429, "rate_limit_error", headers=limit(0), error_code="ramp_limit_exceeded")
    api.script(ramp, ramp, Reply("Hello", headers=limit(40)))
    api.client().messages.create(**QUESTION)

    points = points_of(reader)
    [retries], [wait] = points["claude_agent.retries"], points["claude_agent.retry.wait"]
    assert (retries.value, wait.value) == (2, pytest.approx(0.04))
    assert retries.attributes["error.type"] == "rate_limit_error"
    assert retries.attributes["anthropic.error.code"] == "ramp_limit_exceeded"
    [used] = points["claude_agent.rate_limit.used"]
    assert (used.count, used.min, used.max) == (3, pytest.approx(0.2), 1)
    assert used.attributes["claude_agent.rate_limit.name"] == "requests"
