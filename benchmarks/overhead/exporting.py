"""The other end of an exporter: a collector on loopback, and a real `otel-claude run` that sends to it."""

import json
import os
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from tempfile import TemporaryDirectory

import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from benchmarks.overhead.evidence import Attributes

_START_SECONDS, _POLL_SECONDS = 60, 0.02
_SHOW_VARIABLES_AND_WAIT = (
    "import json, os, sys; print(json.dumps(dict(os.environ)), flush=True); sys.stdin.read()"
)


class Collector(ThreadingHTTPServer):
    """An OTLP collector with an address for each subject. It decodes nothing while calls are being timed."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.bodies: dict[str, list[bytes]] = defaultdict(list)

    def url_for(self, subject: str) -> str:
        return f"http://127.0.0.1:{self.server_port}/{subject}"

    @contextmanager
    def serving(self) -> Iterator[None]:
        threading.Thread(target=self.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        try:
            yield
        finally:
            self.shutdown()

    def take_spans(self, subject: str) -> list[Attributes]:
        """The attributes of each span that has arrived since the last time."""
        requests = map(ExportTraceServiceRequest.FromString, self.bodies.pop(subject, ()))
        scopes = (scope for each in requests for part in each.resource_spans for scope in part.scope_spans)
        return [
            {attribute.key: _plain(attribute.value) for attribute in span.attributes}
            for scope in scopes
            for span in scope.spans
        ]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Collector

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path.endswith("/v1/traces"):
            self.server.bodies[self.path.split("/")[1]].append(body)
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *arguments: object) -> None:
        pass


def _plain(value: AnyValue) -> object:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_plain(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return {item.key: _plain(item.value) for item in value.kvlist_value.values}
    return getattr(value, kind) if kind else None


@dataclass(frozen=True)
class OpenRun:
    """An `otel-claude run` whose program only waits, so that a worker can join it."""

    variables: dict[str, str]
    delivery: psutil.Process

    def delivery_cpu_ns(self) -> float:
        return sum(self.delivery.cpu_times()[:2]) * 1e9


@contextmanager
def open_run(url: str) -> Iterator[OpenRun]:
    cli = os.path.join(os.path.dirname(sys.executable), "otel-claude")
    command = [cli, "run", "--otlp", url, "--", sys.executable, "-c", _SHOW_VARIABLES_AND_WAIT]
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program,
    ):
        variables = json.loads(program.stdout.readline())
        yield OpenRun(variables, delivery_process(folder))


def delivery_process(folder: str) -> psutil.Process:
    """That of the run in this scratch folder. It is nobody's child, so it has to be looked for."""
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_there = process.cwd() == os.path.realpath(folder)
                if is_there and "otel_claude_agent.launch.delivery" in process.cmdline():
                    return process
        time.sleep(_POLL_SECONDS)
    raise SystemExit("No delivery process started.")
