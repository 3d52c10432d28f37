"""Cut a response's bytes into its events: server-sent events, or the frames of AWS's event stream."""

import json
import re
import struct
from collections.abc import Iterator
from typing import Any

import msgspec

_DATA_LINE = re.compile(rb'^data: ?((\{"type": ?"content_block_delta")?.*)', re.MULTILINE)

_PRELUDE = struct.Struct("!II4x")
_CHECKSUM_BYTES = 4
_BYTES, _STRING = 6, 7
_FIXED_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


def parse_json(content: bytes | bytearray | str) -> Any:
    """None if it is not JSON."""
    try:
        return msgspec.json.decode(content)
    except (ValueError, RecursionError):
        pass  # The slower parser also takes NaN and half a surrogate pair.
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None


class ServerSentEvents:
    """Cuts a stream of server-sent events into the data of its lines."""

    def __init__(self) -> None:
        self._unread = bytearray()

    def feed(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        """The data of each line that is now whole, with a mark that is empty but for a Messages delta."""
        self._unread += chunk
        if b"\n" not in chunk:
            return []
        whole = self._unread.rfind(b"\n")
        lines = _DATA_LINE.findall(self._unread, 0, whole)
        del self._unread[: whole + 1]
        return lines


class AwsFrames:
    """Cuts AWS's binary event stream into its frames.

    The client library checks the checksums. After a frame that makes no sense, this reads no more.
    """

    def __init__(self) -> None:
        self._unread = bytearray()
        self._is_lost = False

    def feed(self, chunk: bytes) -> Iterator[tuple[dict[str, str], bytes]]:
        """The headers and the payload of each frame that is now whole."""
        if not self._is_lost:
            self._unread += chunk
        while len(self._unread) >= _PRELUDE.size:
            size, header_bytes = _PRELUDE.unpack_from(self._unread)
            payload_start = _PRELUDE.size + header_bytes
            if payload_start + _CHECKSUM_BYTES > size:
                self._is_lost = True
                self._unread.clear()
            if self._is_lost or len(self._unread) < size:
                return
            frame = bytes(self._unread[:size])
            del self._unread[:size]
            yield _text_headers(frame[_PRELUDE.size : payload_start]), frame[payload_start:-_CHECKSUM_BYTES]


def _text_headers(block: bytes) -> dict[str, str]:
    headers, position = {}, 0
    while position < len(block) and (name_end := position + 1 + block[position]) < len(block):
        name, kind = block[position + 1 : name_end], block[name_end]
        position = name_end + 1
        if kind in (_BYTES, _STRING):
            end = position + 2 + int.from_bytes(block[position : position + 2])
            headers[name.decode("latin-1")] = block[position + 2 : end].decode(errors="replace")
            position = end
        else:
            position += _FIXED_VALUE_BYTES.get(kind, len(block))
    return headers
