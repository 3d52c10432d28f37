"""A response's body in any format, read as it arrives and handed on as one Messages API message."""

import base64
import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from otel_claude_agent.core.fields import code_of, fields_of, text_of
from otel_claude_agent.core.records import Failure
from otel_claude_agent.wire import chat_completions, converse
from otel_claude_agent.wire.errors import failure_of
from otel_claude_agent.wire.events import MESSAGE_STOP
from otel_claude_agent.wire.formats import message_of
from otel_claude_agent.wire.framing import AwsFrames, ServerSentEvents, parse_json
from otel_claude_agent.wire.reported import Header, bedrock_header_usage
from otel_claude_agent.wire.routes import CHAT_COMPLETIONS, CONVERSE
from otel_claude_agent.wire.streamed_message import CUT_SHORT, StreamedMessage, gives_final_usage


class ResponseReader:
    """Reads a response's body from its decompressed bytes, and ends `message` once the body has said all."""

    def __init__(
        self, message: StreamedMessage, format: str, wants_stream: bool, status: int, header: Header
    ) -> None:
        self.message = message
        self._format = format
        self._status = status
        content_type = header("content-type") or ""
        # The headers may belong to an object of the program's, which this must not keep alive.
        self._headers = {"x-amzn-errortype": header("x-amzn-errortype")}
        self._frames = AwsFrames() if "amazon.eventstream" in content_type else None
        is_events = "event-stream" in content_type or (wants_stream and "json" not in content_type)
        self._lines = ServerSentEvents() if is_events and status < 300 and not self._frames else None
        self._whole = None if self._frames or self._lines else bytearray()
        self._header_usage = None if wants_stream else bedrock_header_usage(header)
        self._converse = converse.ConverseStream()
        self._chat = chat_completions.ChatStream()
        self._has_final_usage = False

    def feed(self, chunk: bytes) -> None:
        message = self.message
        if not message.is_open:
            return
        if self._lines:
            for data, is_delta in self._lines.feed(chunk):
                if is_delta and message.only_counts:
                    message.chunks += 1
                else:
                    self._read_data(data)
            if self._has_final_usage:
                # LiteLLM reads no further and leaves the response open, so `message_stop` may never be seen.
                message.read(MESSAGE_STOP)
        elif self._frames:
            for headers, payload in self._frames.feed(chunk):
                self.read_frame(headers, payload)
        elif self._whole is not None:
            self._whole += chunk

    def read_frame(self, headers: Mapping[str, Any], payload: bytes) -> None:
        """One frame of AWS's event stream."""
        self._whole = None
        event = fields_of(parse_json(payload))
        if headers.get(":message-type", "event") != "event":
            kind = code_of(headers.get(":exception-type") or headers.get(":error-code"))
            self.message.end(Failure(kind or CUT_SHORT, text_of(event.get("message"))))
        elif self._format == CONVERSE:
            self._read_events(self._converse.translate(headers.get(":event-type", ""), event))
        else:
            with contextlib.suppress(ValueError):
                self.message.read(parse_json(base64.b64decode(text_of(event.get("bytes")) or "")))

    def exhausted(self) -> None:
        """The server has no more to send."""
        if self._lines:
            self.feed(b"\n")
        if self._whole is not None or self._chat.has_finished:
            self.end()
        else:
            self.message.exhausted()

    def end(self, failure: Failure | None = None, end_ns: int | None = None) -> None:
        """End it with what has arrived."""
        if self._whole is None or not self.message.is_open:
            self.message.end(failure, end_ns)
            return
        body, self._whole = fields_of(parse_json(self._whole)), bytearray()
        # Some gateways give an error the status 200.
        if self._status >= 300 or body.get("error"):
            failure = failure_of(self._status, self._headers.get, body)
        whole = message_of(self._format, body) if body else {"usage": self._header_usage}
        self.message.end_as(whole, failure, end_ns)

    def _read_data(self, data: bytes) -> None:
        if self._format != CHAT_COMPLETIONS:
            event = fields_of(parse_json(data))
            self.message.read(event)
            self._has_final_usage = gives_final_usage(event)
        elif data.startswith(b"[DONE]"):
            self._read_events(self._chat.done())
        else:
            self._read_events(self._chat.translate(fields_of(parse_json(data))))

    def _read_events(self, events: Iterable[Mapping[str, Any]]) -> None:
        for event in events:
            self.message.read(event)
