"""The tape's file: JSON lines, in which each block and each message is written once. See docs/replay.md."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.replay.recording import Json, Recording, blocks_of
from otel_claude_agent.replay.tape_checks import check_call

FORMAT = "otel-claude-agent"
VERSION = 1
MAX_TAPE_BYTES = 512 * 2**20

_LONG_FIELDS = ("text", "content", "description", "thinking")
_RECORD_AGAIN = "Restore it, or record it again"

_encode = msgspec.json.encode


def write_tape(path: Path, recordings: Sequence[Recording]) -> None:
    """Write the calls to a file. It is replaced in one step, so it is always a whole tape."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(6).hex()}.tape-draft")
    try:
        with draft.open("xb") as file:
            file.writelines(_encode(row) + b"\n" for row in _Writer().rows(recordings))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def is_tape(path: Path) -> bool:
    """Whether the file begins like a tape, so that recording may replace it."""
    with path.open("rb") as file:
        opening = file.read(4096)
    return not opening.strip() or (f'"{FORMAT}"'.encode() in opening and b'"tape"' in opening)


def read_tape(path: Path) -> list[Recording]:
    """A tape's calls, in the order in which they started. Raises `InputError` if it cannot be used."""
    try:
        if path.stat().st_size > MAX_TAPE_BYTES:
            raise InputError(f"the tape {path} is larger than {MAX_TAPE_BYTES // 2**20} MB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read the tape {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not a tape: it is not UTF-8 text") from None
    reader = _Reader(text)
    _check_header(path, reader)
    try:
        return reader.recordings()
    except KeyError as error:
        cause = f"{error} is missing"
    except StopIteration:
        cause = "it ends too soon"
    except RecursionError:
        cause = "it is nested too deeply"
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        cause = "it has a merge conflict" if reader.line.startswith("<<<<<<<") else str(error)
    raise InputError(f"the tape {path} is damaged at line {reader.number}: {cause}. {_RECORD_AGAIN}")


def _check_header(path: Path, reader: _Reader) -> None:
    header = None
    with contextlib.suppress(ValueError, StopIteration, RecursionError):
        header = reader.next_row()
    if not isinstance(header, dict) or header.get("tape") != FORMAT:
        cause = "it is empty" if not reader.line else "its first line is not a tape's"
        raise InputError(f"{path} is not a tape: {cause}. `otel-claude run --record` writes one")
    if (version := header.get("version")) != VERSION:
        is_newer = isinstance(version, int) and version > VERSION
        advice = "Upgrade otel-claude-agent" if is_newer else _RECORD_AGAIN
        raise InputError(f"the tape {path} has version {version}, and this reads version {VERSION}. {advice}")


class _History(NamedTuple):
    """Messages that are written. Each call of a conversation repeats those of the call before."""

    name: str | None
    breakpoints: list[Json]
    last_message: Json
    """Held so that no other message gets its `id()`."""
    continued: dict[int, _History]
    """By the id of the next message."""


class _Writer:
    """Turns calls into rows. A block or a message is named by its hash, and written before its first use."""

    def __init__(self) -> None:
        self._written: set[str] = set()
        self._new_rows: list[Any] = []
        self._no_messages = _History(None, [], {}, {})

    def rows(self, recordings: Sequence[Recording]) -> Iterator[Any]:
        yield {"tape": FORMAT, "version": VERSION}
        for number, recording in enumerate(recordings, 1):
            call = {"call": number, **msgspec.to_builtins(msgspec.structs.replace(recording, request={}))}
            if recording.answer:
                call["answer"]["content"] = [self._block(block) for block in recording.answer["content"]]
            call["request"] = self._request(recording.request)
            yield from self._new_rows
            self._new_rows.clear()
            yield call
        yield {"calls": len(recordings)}

    def _request(self, request: Json) -> Json:
        """The breakpoints move from call to call, so they are kept apart from the blocks."""
        row: Json = dict(request)
        breakpoints: list[Json] = []
        for section in ("tools", "system"):
            if section in request:
                row[section] = self._blocks(request[section], [section], breakpoints)
        last = self._no_messages
        for index, message in enumerate(blocks_of(request.get("messages"))):
            last = last.continued.get(id(message)) or self._message(message, index, last)
        return {**row, "messages": last.name, "markers": [*breakpoints, *last.breakpoints]}

    def _message(self, message: Json, index: int, before: _History) -> _History:
        breakpoints = list(before.breakpoints)
        fields = {
            **message,
            "content": self._blocks(message.get("content"), ["messages", index], breakpoints),
        }
        name = _name_of([before.name, fields])
        if self._is_new(name):
            self._new_rows.append({"message": name, "after": before.name, "value": fields})
        history = before.continued[id(message)] = _History(name, breakpoints, message, {})
        return history

    def _blocks(self, content: Any, place: list[str | int], breakpoints: list[Json]) -> list[str]:
        """The names of the blocks. Their breakpoints are added to `breakpoints`."""
        names = []
        for index, block in enumerate(blocks_of(content)):
            if breakpoint := block.get("cache_control"):
                breakpoints.append({"at": [*place, index], "value": breakpoint})
            names.append(self._block({key: block[key] for key in block if key != "cache_control"}))
        return names

    def _block(self, block: Json) -> str:
        name = _name_of(block)
        if self._is_new(name):
            long = (key for key in _LONG_FIELDS if isinstance(block.get(key), str) and "\n" in block[key])
            if field := next(long, None):
                lines = block[field].split("\n")
                value = {**block, field: len(lines)}
                self._new_rows += [{"block": name, "value": value, "lines": field}, *lines]
            else:
                self._new_rows.append({"block": name, "value": block})
        return name

    def _is_new(self, name: str) -> bool:
        is_new = name not in self._written
        self._written.add(name)
        return is_new


def _name_of(value: Any) -> str:
    return hashlib.sha256(_encode(value)).hexdigest()[:12]


class _Reader:
    """Turns rows back into calls. `number` and `line` are those of the row that it read last."""

    def __init__(self, text: str) -> None:
        self.number, self.line = 0, ""
        self._lines = ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
        self._blocks: dict[str, Json] = {}
        self._messages: dict[str, tuple[str | None, Json]] = {}

    def next_row(self) -> Any:
        self.number, self.line = next(self._lines)
        return msgspec.json.decode(self.line)

    def recordings(self) -> list[Recording]:
        found = []
        while True:
            match row := self.next_row():
                case {"block": str(name), "value": dict(block)}:
                    if field := row.get("lines"):
                        block[field] = "\n".join([self.next_row() for _ in range(block[field])])
                    self._blocks[name] = block
                case {"message": str(name), "after": after, "value": dict(message)}:
                    if name in self._messages or (after is not None and after not in self._messages):
                        raise ValueError(f"the message {name} is out of order")
                    self._messages[name] = after, {**message, "content": self._named(message["content"])}
                case {"call": _}:
                    found.append(self._recording(row))
                case {"calls": count}:
                    if count != len(found) or next(self._lines, None):
                        raise ValueError(
                            f"it should end here, after {count} calls, and has {len(found)} so far"
                        )
                    return sorted(found, key=lambda recording: recording.started_ms)
                case _:
                    raise ValueError("this is not a block, a message or a call")

    def _named(self, names: list[str]) -> list[Json]:
        return [self._blocks[name] for name in names]

    def _recording(self, row: Json) -> Recording:
        recording = msgspec.convert(row, Recording)
        if recording.answer is not None:
            recording.answer["content"] = self._named(recording.answer["content"])
        check_call(recording)
        request = recording.request
        for section in ("tools", "system"):
            if section in request:
                request[section] = self._named(request[section])
        messages, name = [], request["messages"]
        while name is not None:
            name, message = self._messages[name]
            messages.append(message)
        request["messages"] = messages[::-1]
        for breakpoint in request.pop("markers"):
            _put_breakpoint(request, breakpoint["at"], breakpoint["value"])
        return recording


def _put_breakpoint(request: Json, place: list[Any], breakpoint: Json) -> None:
    """Put it on a copy of the block, since other calls share that and its message."""
    blocks = request[place[0]]
    if place[0] == "messages":
        message = blocks[place[1]] = dict(blocks[place[1]])
        blocks = message["content"] = list(message["content"])
    blocks[place[-1]] = {**blocks[place[-1]], "cache_control": dict(breakpoint)}
