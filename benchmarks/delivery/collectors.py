"""OTLP collectors on loopback: a healthy one, and one that never answers."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@contextmanager
def healthy_collector() -> Iterator[tuple[str, set[bytes]]]:
    """Its URL, and the ids of the spans that have arrived for model calls."""
    chats: set[bytes] = set()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            if self.path == "/v1/traces":
                resources = ExportTraceServiceRequest.FromString(body).resource_spans
                spans = (span for each in resources for scope in each.scope_spans for span in scope.spans)
                chats.update([span.span_id for span in spans if span.name.startswith("chat")])
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *arguments: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", chats
        finally:
            server.shutdown()


@contextmanager
def silent_collector() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
