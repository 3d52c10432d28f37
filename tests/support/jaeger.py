"""A real Jaeger on loopback, and its /api/v3."""

import contextlib
import dataclasses
import json
import urllib.error
from datetime import UTC, datetime, timedelta

from tests.support.compose import ONE_MACHINE, Service
from tests.support.servers import DEPLOY, eventually, fetch_json, free_addresses, program, serving


@dataclasses.dataclass
class Span:
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    attributes: dict


class Jaeger:
    def __init__(self):
        self.grpc, self.http, self.query, self._query_grpc, self._health, self._metrics = free_addresses(6)
        self.metrics_url = f"http://{self._metrics}/metrics"

    @contextlib.contextmanager
    def serving(self, service, log, overrides, **environment):
        """Run the config files that compose mounts, moved to free ports."""
        overrides = {
            "receivers::otlp::protocols::grpc::endpoint": self.grpc,
            "extensions::jaeger_query::http::endpoint": self.query,
            "extensions::jaeger_query::grpc::endpoint": self._query_grpc,
            "extensions::healthcheckv2::http::endpoint": self._health,
        } | overrides
        with serving(
            collector_command("jaeger", service, self._metrics, overrides),
            log=log,
            ready_url=f"http://{self._health}/status",
            environment=service.environment | environment,
            cwd=DEPLOY,
        ) as self.process:
            yield self

    def trace(self, trace_id):
        return self._spans(f"traces/{trace_id}")

    def search(self, service):
        now, hour = datetime.now(UTC), timedelta(hours=1)
        window = {"start_time_min": (now - hour).isoformat(), "start_time_max": (now + hour).isoformat()}
        query = {"service_name": service} | window
        return self._spans("traces", **{f"query.{key}": value for key, value in query.items()})

    def trace_ids_with(self, service, tag, value):
        """As the UI's search form asks."""
        found = fetch_json(f"http://{self.query}/api/traces", service=service, tags=json.dumps({tag: value}))
        return {trace["traceID"].zfill(32) for trace in found["data"]}

    def wait_for_trace(self, trace_id, span_count):
        return eventually(lambda: self.trace(trace_id), lambda spans: len(spans) >= span_count)

    def _spans(self, path, **query):
        try:
            found = fetch_json(f"http://{self.query}/api/v3/{path}", **query)
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise
            return []
        scopes = (scope for each in found["result"]["resourceSpans"] for scope in each["scopeSpans"])
        spans = (span for scope in scopes for span in scope["spans"])
        return [
            Span(
                s["traceId"], s["spanId"], s.get("parentSpanId"), s["name"], _mapping(s.get("attributes", []))
            )
            for s in sorted(spans, key=lambda span: int(span["startTimeUnixNano"]))
        ]


def one_machine_jaeger(folder):
    """The Jaeger of jaeger-compose.yaml, with `folder` as its volume."""
    jaeger = Jaeger()
    directories = "extensions::jaeger_storage::backends::traces::badger::directories"
    overrides = {
        "receivers::otlp::protocols::http::endpoint": jaeger.http,
        f"{directories}::keys": folder / "keys",
        f"{directories}::values": folder / "values",
    }
    return jaeger.serving(Service(ONE_MACHINE, "jaeger"), folder / "jaeger.log", overrides)


def collector_command(name, service, metrics_address, overrides):
    """The command line of an OpenTelemetry Collector, which Jaeger is too."""
    host, port = metrics_address.split(":")
    reader = {"pull": {"exporter": {"prometheus": {"host": host, "port": int(port)}}}}
    overrides = overrides | {"service::telemetry::metrics::readers": [reader]}
    patches = (f"--config=yaml:{key}: {value}" for key, value in overrides.items())
    return [program(name), *service.config_flags, *patches]


def _mapping(pairs):
    return {pair["key"]: _value(pair["value"]) for pair in pairs}


def _value(tagged):
    ((kind, value),) = tagged.items()
    if kind == "arrayValue":
        return [_value(item) for item in value.get("values", [])]
    if kind == "kvlistValue":
        return _mapping(value.get("values", []))
    return int(value) if kind == "intValue" else value
