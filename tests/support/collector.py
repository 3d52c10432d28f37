import contextlib
import gzip
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.ports import free_port


class Collector(ThreadingHTTPServer):
    """An OTLP/HTTP receiver that refuses requests over 4 MiB, and can be told to be slow or to refuse all."""

    status = 200
    delay = 0
    retry_after = None
    location = None
    """Where a redirect points."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies = {}
        self.headers = []
        self.first_statuses = []
        """The answers to the first requests. Later ones get `status`."""

    @property
    def spans(self):
        requests = map(ExportTraceServiceRequest.FromString, self.bodies.get("/v1/traces", ()))
        scopes = [
            scope for request in requests for each in request.resource_spans for scope in each.scope_spans
        ]
        return [span for scope in scopes for span in scope.spans]

    def handle_error(self, request, client_address):
        """Clients give up on a slow collector."""


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
        self.server.headers.append(self.headers)
        time.sleep(self.server.delay)
        status = self.server.first_statuses.pop(0) if self.server.first_statuses else self.server.status
        if len(body) > 4 * 2**20:
            status = 413
        if status == 200:
            self.server.bodies.setdefault(self.path, []).append(body)
        self.send_response(status)
        if self.server.location:
            self.send_header("location", self.server.location)
        if self.server.retry_after:
            self.send_header("retry-after", self.server.retry_after)
        self.end_headers()

    do_GET = do_PUT = do_POST

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def serving_collector():
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def collector():
    with serving_collector() as server:
        yield server


@pytest.fixture
def port():
    """A port of ours on which nothing listens."""
    return free_port()
