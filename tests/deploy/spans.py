"""Made-up spans, sent through OpenTelemetry's own exporters."""

import time

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.trace import SpanContext, Status, StatusCode

SERVICE = "made-up"


def make_span(trace_id, span_id, attributes=None, *, failed=False, seconds=1):
    now = time.time_ns()
    return ReadableSpan(
        name=f"span {span_id}",
        context=SpanContext(int(trace_id, 16), span_id, is_remote=False),
        resource=Resource({"service.name": SERVICE}),
        attributes=attributes,
        status=Status(StatusCode.ERROR if failed else StatusCode.UNSET),
        start_time=now - seconds * 10**9,
        end_time=now,
    )


def send(receiver, spans, protocol="http"):
    if protocol == "grpc":
        exporter = GrpcExporter(f"http://{receiver.grpc}", timeout=60)
    else:
        exporter = HttpExporter(f"http://{receiver.http}/v1/traces", timeout=60)
    try:
        assert exporter.export(spans) is SpanExportResult.SUCCESS
    finally:
        exporter.shutdown()
