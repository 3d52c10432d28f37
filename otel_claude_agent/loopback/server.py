"""A small HTTP server on loopback, under the scripted API and the replay."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.loopback.messages import Request
from otel_claude_agent.wire.framing import parse_json


@dataclass
class Response:
    """What a loopback server sends back."""

    body: bytes | Iterable[bytes]
    """Anything but bytes is sent chunk by chunk."""
    content_type: str = "application/json"
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


class LoopbackServer(ThreadingHTTPServer):
    """An HTTP server on a free port of 127.0.0.1. From a thread, it gives each request to `respond`.

    Without `parses_json`, a request's `body` is empty, and only its `content` has what was sent.
    """

    request_queue_size = 1024

    def __init__(self, respond: Callable[[Request], Response], *, parses_json: bool = True) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond, self.parses_json = respond, parses_json
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), name="loopback-server", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: LoopbackServer

    def handle(self) -> None:
        # Clients hang up on streams, and tests make them.
        with contextlib.suppress(ConnectionError):
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            super().handle()

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        content = self.rfile.read(length)
        if len(content) < length:
            raise ConnectionError
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = dict(fields_of(parse_json(content))) if self.server.parses_json else {}
        response = self.server.respond(Request(self.path, headers, body, content=content))
        self.send_response(response.status)
        for name, value in {"content-type": response.content_type, **response.headers}.items():
            self.send_header(name, value)
        if isinstance(response.body, bytes):
            self.send_header("content-length", str(len(response.body)))
            self.end_headers()
            self.wfile.write(response.body)
            return
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for chunk in response.body:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet: stderr belongs to the program under test."""
