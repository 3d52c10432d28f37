"""What reaches a collector through OpenTelemetry's exporters, and what the user hears when it does not."""

import logging
import random
import socket
import threading
from importlib.metadata import version

import anthropic
import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

import otel_claude_agent as oca
from otel_claude_agent.core.guard import logger
from otel_claude_agent.spans import names
from tests.support.collector import serving_collector

needs_a_recent_exporter = pytest.mark.skipif(
    [int(part) for part in version("opentelemetry-exporter-otlp").split(".")[:2]] < [1, 46],
    reason="older exporters lack this",
)


@oca.traced_tool
def step():
    pass


def ask(api):
    api.script("Hi")
    with anthropic.Anthropic() as client:
        messages = [{"role": "user", "content": "Hello"}]
        client.messages.create(model="claude-sonnet-4-6", max_tokens=9, messages=messages)


@pytest.fixture
def export(capfd):
    """Exports one span, and gives whether it arrived and our lines on stderr."""

    def run(url, **settings):
        with oca.configure(otlp=url, **settings):
            step()
            has_arrived = oca.flush(timeout=60)
        return has_arrived, capfd.readouterr().err.splitlines()

    return run


def test_a_programs_span_arrives_as_its_own_exporter_would_send_it(collector):
    limits = SpanLimits(2, max_events=1, max_links=1, max_event_attributes=1, max_link_attributes=2)
    resource = Resource({"service.name": "shop"}, "https://example.com/resource/1")
    provider = TracerProvider(resource=resource, span_limits=limits)
    tracer = provider.get_tracer("shop", "1.0", "https://example.com/scope/1", {"tier": "web"})
    remote = trace.SpanContext(7, 8, True, trace.TraceFlags(1), trace.TraceState([("vendor", "x")]))
    attributes = {"text": "a", "number": 1.5, "list": (1, 2)}
    with oca.configure(otlp=collector.url), oca.instrument(tracer_provider=provider):
        parent = trace.set_span_in_context(trace.NonRecordingSpan(remote))
        links = [trace.Link(remote, attributes), trace.Link(remote, attributes)]
        span = tracer.start_span("order", parent, trace.SpanKind.SERVER, attributes, links)
        span.add_event("first"), span.add_event("second", attributes)
        span.set_status(trace.StatusCode.ERROR, "sold out")
        span.end()
        assert oca.flush(timeout=60)

    arrived = ExportTraceServiceRequest.FromString(*collector.bodies["/v1/traces"])
    (arrived_span,) = arrived.resource_spans[0].scope_spans[0].spans
    assert arrived_span.attributes.pop().key == names.RUN_ID
    assert (arrived_span.dropped_events_count, arrived_span.links[0].dropped_attributes_count) == (1, 1)
    assert arrived == encode_spans([span])


def test_a_refusal_is_told_once_with_its_reason_and_not_logged(export, collector, caplog):
    collector.status = 401
    has_arrived, (line,) = export(collector.url)
    assert line == f"otel-claude: could not deliver 1 span to {collector.url}: it answered 401 Unauthorized"
    assert (has_arrived, caplog.records) == (False, [])


def test_the_programs_own_exporter_still_logs(export, collector, caplog):
    collector.status = 401
    export(collector.url)
    OTLPSpanExporter(collector.url).export([])
    assert [record.levelno for record in caplog.records] == [logging.ERROR]


def test_a_reason_shows_no_secret_of_the_url(export, port, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.5")
    address = f"http://127.0.0.1:{port}"
    said = export(f"{address.replace('//', '//user:hunter2@')}?key=hunter2")[1]
    assert said == [f"otel-claude: could not deliver 1 span to {address}: Connection refused"]


def test_an_answer_that_is_not_http_points_to_grpc(export, monkeypatch):
    def greet_as_http_2(server):
        for _ in range(2):  # The exporter tries once more at once.
            with server.accept()[0] as connection:
                connection.sendall(b"\x00\x00\x18\x04\x00\n")
                while connection.recv(65536):
                    pass

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.7")
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=greet_as_http_2, args=(server,), daemon=True).start()
        _, (line,) = export(f"http://127.0.0.1:{server.getsockname()[1]}")
    assert line.endswith("the answer was not HTTP, so this may be a gRPC port")


def test_a_setting_that_the_exporter_refuses_is_the_reason(export, port, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "zip")
    has_arrived, (line,) = export(f"http://127.0.0.1:{port}", metrics=True)
    assert (has_arrived, '"zip" for compression' in line) == (False, True)


@needs_a_recent_exporter
def test_a_setting_that_the_exporter_ignores_gets_its_warning(export, collector, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "soon")
    assert export(collector.url) == (True, [])
    assert [(record.name, "'soon'" in record.message) for record in caplog.records] == [(logger.name, True)]


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_a_failure_and_is_not_followed(export, collector, status):
    with serving_collector() as elsewhere:
        collector.status, collector.location = status, elsewhere.url
        has_arrived, (line,) = export(collector.url)
    assert (has_arrived, elsewhere.headers) == (False, [])
    assert f"it answered {status}" in line


@needs_a_recent_exporter
def test_retry_after_is_obeyed(export, collector):
    # Longer than the timeout, so an exporter that obeys gives up where another would try again.
    collector.first_statuses, collector.retry_after = [429], "3600"
    has_arrived, (line,) = export(collector.url)
    assert (has_arrived, len(collector.headers)) == (False, 1)
    assert "429" in line


def test_a_batch_that_is_refused_does_not_hold_back_the_next(collector):
    collector.first_statuses = [400]
    with oca.configure(otlp=collector.url):
        step()
        first = oca.flush(timeout=60)
        step()
        assert (first, oca.flush(timeout=60), len(collector.spans)) == (False, True, 1)


@pytest.fixture
def credential_provider(tmp_path, monkeypatch):
    package = tmp_path / "signer-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: signer\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[opentelemetry_otlp_credential_provider]\nsigner = signer:new")
    source = "import requests\ndef new():\n    s = requests.Session()\n    s.auth = 'a', 'b'\n    return s"
    (tmp_path / "signer.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER", "signer")


def test_a_credential_provider_signs_the_requests(export, collector, credential_provider):
    assert export(collector.url) == (True, [])
    assert collector.headers[0]["authorization"] == "Basic YTpi"


def test_a_redirect_fails_a_credential_provider_s_session_too(export, collector, credential_provider):
    with serving_collector() as elsewhere:
        collector.status, collector.location = 307, elsewhere.url
        has_arrived, (line,) = export(collector.url)
    assert (has_arrived, elsewhere.headers) == (False, [])
    assert "it answered 307" in line


def test_nothing_is_sent_without_the_credential_provider_that_was_named(export, collector, monkeypatch):
    monkeypatch.setenv("OTEL_PYTHON_EXPORTER_OTLP_HTTP_TRACES_CREDENTIAL_PROVIDER", "absent")
    has_arrived, (line,) = export(collector.url)
    assert (has_arrived, collector.headers) == (False, [])
    assert "the credential provider 'absent' is not installed" in line


def test_an_export_draws_nothing_from_the_programs_random_numbers(export, collector):
    collector.first_statuses = [400]
    state = random.getstate()
    export(collector.url), export(collector.url)
    assert random.getstate() == state


def test_metrics_follow_the_standard_variables_and_log_events_point_to_their_span(
    api, collector, monkeypatch
):
    prefix = "OTEL_EXPORTER_OTLP_METRICS"
    monkeypatch.setenv(f"{prefix}_DEFAULT_HISTOGRAM_AGGREGATION", "base2_exponential_bucket_histogram")
    monkeypatch.setenv(f"{prefix}_TEMPORALITY_PREFERENCE", "delta")
    with oca.configure(otlp=collector.url, metrics=True):
        ask(api)
        assert oca.flush(timeout=60)

    request = ExportMetricsServiceRequest.FromString(collector.bodies["/v1/metrics"][0])
    series = {
        (metric.WhichOneof("data"), getattr(metric, metric.WhichOneof("data")).aggregation_temporality)
        for metric in request.resource_metrics[0].scope_metrics[0].metrics
    }
    delta = 1
    assert series == {("exponential_histogram", delta), ("sum", delta)}
    (logs,) = ExportLogsServiceRequest.FromString(*collector.bodies["/v1/logs"]).resource_logs
    (record,), (span,) = logs.scope_logs[0].log_records, collector.spans
    assert (record.event_name, record.span_id) == (names.DETAILS_EVENT, span.span_id)
    assert record.time_unix_nano == span.end_time_unix_nano


def test_the_program_under_run_does_not_load_the_exporter(shell, collector):
    program = """
        import sys, otel_claude_agent as oca
        oca.traced_tool(len)("")
        print([name for name in sys.modules if name.startswith(("opentelemetry.exp", "google.proto"))])
    """
    done = shell.otel_claude("run", "--otlp", collector.url, "python", shell.write("app.py", program))
    assert (done.stdout, len(collector.spans)) == ("[]\n", 1)
