"""The requests that the Claude CLI made, rebuilt from the rows of one transcript.

An `api-request` row names its system prompt and tools by the hash of an `api-request-shape` row. Its messages
are the first `keep` of the request `base`, then those whose hashes are in `tail`. A message is in an
`api-request-blob` row, unless ordinary `assistant` or `user` rows give it.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import msgspec

from otel_claude_agent.core.fields import blocks_of, fields_of, list_of, text_of
from otel_claude_agent.core.recent import Recent
from otel_claude_agent.core.records import SentRequest
from otel_claude_agent.wire.transcripts import stamp_of

_REQUESTS_KEPT = 16
_MESSAGES_KEPT = 20_000
_BYTES_KEPT = 32 * 2**20

_encode = msgspec.json.encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def may_tell_of_requests(line: bytes) -> bool:
    return b'"type":"api-request' in line or b'"type":"user"' in line or b'"type":"assistant"' in line


@dataclass(slots=True)
class _Shape:
    """A system prompt and tools."""

    fields: Mapping[str, Any]
    latest: tuple[object, bytes] = (None, b"")
    """The settings and breakpoints that it was last sent with, and that body, which has no messages."""

    def body(self, params: Mapping[str, Any], breakpoints: list[tuple[list[Any], Any]]) -> bytes:
        if self.latest[0] != (params, breakpoints):
            fields = {name: value for name, value in {**params, **self.fields}.items() if name != "betas"}
            for path, breakpoint in breakpoints:
                fields = _with_breakpoint(fields, path, breakpoint)
            self.latest = (params, breakpoints), _encode(fields)[:-1] + b',"messages":[]}'
        return self.latest[1]


@dataclass(slots=True, eq=False)
class SavedRequest:
    """One attempt at a model call, as far as the transcript has its parts."""

    started_ns: int
    params: Mapping[str, Any]
    shape: _Shape | None
    """None if a part of the request is not in the file."""
    messages: list[bytes]
    """The JSON of each. It is empty for one that is not in the file."""
    breakpoints: list[Any]

    def as_sent(self, answered_ns: int, scope: Hashable = (), credential: str = "") -> SentRequest | None:
        """None if a part of it is missing."""
        if (parts := self.in_parts(answered_ns, scope, credential)) is None:
            return None
        sent, messages = parts
        if messages:
            # So that one join makes the body, and a long history is copied once.
            messages[0] = sent.body[:-2] + messages[0]
            messages[-1] += b"]}"
            sent.body = b",".join(messages)
        return sent

    def in_parts(
        self, answered_ns: int, scope: Hashable = (), credential: str = ""
    ) -> tuple[SentRequest, list[bytes]] | None:
        """The request with no messages in its body, and the JSON of each. A long history is not copied."""
        if self.shape is None or not all(self.messages):
            return None
        messages, other_breakpoints = list(self.messages), []
        try:
            for breakpoint in map(fields_of, self.breakpoints):
                path, value = list(list_of(breakpoint.get("path"))), breakpoint.get("value")
                if path[:1] == ["messages"]:
                    messages[path[1]] = _encode(
                        _with_breakpoint(msgspec.json.decode(messages[path[1]]), path[2:], value)
                    )
                else:
                    other_breakpoints.append((path, value))
            body = self.shape.body(self.params, other_breakpoints)
        except (LookupError, TypeError, ValueError):
            return None
        betas = ",".join(map(str, list_of(self.params.get("betas")))) or None
        model, started_ns = text_of(self.params.get("model")) or "", self.started_ns
        sent = SentRequest(body, {}, model, scope, betas, started_ns, max(answered_ns, started_ns))
        sent.credential, sent.by_agent = credential, True
        return sent, messages


def _with_breakpoint(value: Any, path: list[Any], breakpoint: Any) -> Any:
    """A copy with `cache_control` at the path. It shares all that the path does not pass through."""
    if type(value) is str:
        value = blocks_of(value)
    if not path:
        return {**value, "cache_control": breakpoint}
    copy = value.copy() if isinstance(value, (dict, list)) else {}
    copy[path[0]] = _with_breakpoint(value[path[0]], path[1:], breakpoint)
    return copy


class SavedRequests:
    """The latest 16 requests of one transcript, with up to 32 MB of messages. `add` its rows in order."""

    def __init__(self) -> None:
        self.unanswered: SavedRequest | None = None
        """The latest request, until a row of its answer comes."""
        self._requests: Recent[str, SavedRequest] = Recent(_REQUESTS_KEPT)
        self._shapes: Recent[str, _Shape] = Recent(_REQUESTS_KEPT)
        self._messages: Recent[str, bytes] = Recent(_MESSAGES_KEPT, _BYTES_KEPT)
        self._said: list[dict[str, Any]] = []
        """The messages that ordinary rows have given since the latest request."""
        self._answer_id: Any = None
        self._answer: list[Any] = []
        self._question: list[Any] | None = None

    def add(self, row: Mapping[str, Any]) -> SavedRequest | None:
        """For an `assistant` row, returns the request that it answers, if the file has it."""
        kind, message = row.get("type"), fields_of(row.get("message"))
        if kind == "assistant":
            self._add_answer(message, row.get("requestRef"))
            request = self._requests.get(str(row.get("requestRef")))
            if request is self.unanswered:
                self.unanswered = None
            return request
        if kind == "user":
            if self._question is None:
                self._question = self._begin_message("user")
            self._question += blocks_of(message.get("content"))
        elif kind == "api-request-blob":
            self._keep(dict(message), str(row.get("hash")))
        elif kind == "api-request-shape":
            self._shapes.put(str(row.get("shapeHash")), _Shape(fields_of(row.get("shape"))))
        elif kind == "api-request":
            self._add_request(row)
        return None

    def _add_answer(self, message: Mapping[str, Any], request_id: Any) -> None:
        """An answer has a row for each block, and the results of its first tools may come between them."""
        if (answer_id := (message.get("id"), request_id)) != self._answer_id:
            self._answer_id, self._answer, self._question = answer_id, self._begin_message("assistant"), None
        self._answer += blocks_of(message.get("content"))

    def _begin_message(self, role: str) -> list[Any]:
        content: list[Any] = []
        if len(self._said) < _MESSAGES_KEPT:
            self._said.append({"role": role, "content": content})
        return content

    def _keep(self, message: Mapping[str, Any], digest: str | None = None) -> None:
        with suppress(UnicodeEncodeError):  # Half of a surrogate pair, which the API refuses too.
            text = _encode(message)
            digest = digest or sha256(_encode_sorted(message)).hexdigest()
            self._messages.put(digest, text, len(text))

    def _add_request(self, row: Mapping[str, Any]) -> None:
        for message in self._said:
            self._keep(message)
        self._said, self._question = [], None
        base, keep = self._requests.get(str(row.get("base"))), row.get("keep")
        messages: list[bytes] = []
        if type(keep) is int and keep > 0:
            messages = base.messages[:keep] if base and keep <= len(base.messages) else [b""]
        messages += [self._messages.get(str(digest)) or b"" for digest in list_of(row.get("tail"))]
        # On a thread that the server holds, the messages may be only the new ones.
        is_whole = fields_of(row.get("thread")).get("type") in (None, "none")
        self.unanswered = SavedRequest(
            stamp_of(row) or 0,
            fields_of(row.get("params")),
            self._shapes.get(str(row.get("shapeHash"))) if is_whole and row.get("params") else None,
            messages,
            list(list_of(row.get("cacheControl"))),
        )
        self._requests.put(str(row.get("id")), self.unanswered)
