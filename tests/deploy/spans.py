"""Made-up spans, sent in OpenTelemetry's own encoding."""

import time

import grpc
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub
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
        with grpc.insecure_channel(receiver.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
            TraceServiceStub(channel).Export(encode_spans(spans), timeout=60)
        return
    exporter = HttpExporter(f"http://{receiver.http}/v1/traces", timeout=60)
    try:
        assert exporter.export(spans) is SpanExportResult.SUCCESS
    finally:
        exporter.shutdown()
