"""Which of an agent's answers a block belongs to.

A block may come twice, as a frame and as a row of the transcript, in either order. The message id does not
tell answers apart, since a gateway may give them all one. A row names its request, and that does. Frames have
less to go by, so in doubt they stay with the last answer, and the rows then show that there were two.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.wire.messages import INPUT_COUNTERS
from otel_claude_agent.wire.transcripts import request_key_of

BlockKey = tuple[str, str]


def key_of_block(entry: Mapping[str, Any]) -> BlockKey | None:
    """The same for a block's frame and its row. No two answers of one agent share a millisecond."""
    message_id, stamp = text_of(fields_of(entry.get("message")).get("id")), text_of(entry.get("timestamp"))
    return (message_id, stamp) if message_id and stamp else None


@dataclass(slots=True, eq=False)
class Answer:
    """One response of the model, whose blocks arrive one by one."""

    first_block: BlockKey | None = None
    request: str | None = None
    """The id that its rows give to the request."""
    opening: list[Any] | None = None
    """The input counts that its frames repeat."""
    finished_ns: int | None = None
    """When all of it had been read."""


class Answers:
    """The answers of one agent, found by a frame or a transcript row that holds one of their blocks."""

    def __init__(self) -> None:
        self._by_id: dict[str, list[Answer]] = {}
        self._by_block: dict[BlockKey | None, Answer] = {}

    def of_frame(self, message_id: str, frame: Mapping[str, Any], *, is_awaited: bool) -> Answer:
        """`is_awaited` says that the CLI has announced a request, which nothing has answered yet."""
        message, block = fields_of(frame.get("message")), key_of_block(frame)
        # With a stop reason the counts are the final ones, which may differ.
        usage = None if message.get("stop_reason") else fields_of(message.get("usage"))
        opening = [usage.get(count) for count in INPUT_COUNTERS] if usage else None
        answer = self._by_block.get(block)
        if answer is None and not is_awaited and (alike := self._by_id.get(message_id)):
            last = alike[-1]
            answer = None if opening and last.opening and opening != last.opening else last
        answer = self._keep(answer, message_id, block)
        answer.opening = answer.opening or opening
        return answer

    def of_row(self, message_id: str, row: Mapping[str, Any], at: int) -> Answer:
        block, alike = key_of_block(row), self._by_id.get(message_id, ())
        request = request_key_of(row)
        answer = next((each for each in reversed(alike) if request in (None, each.request)), None)
        if answer is None:
            # It is the first row of an answer, which may be known from its frames.
            known = filter(None, (self._by_block.get(block), *alike))
            unsaved = (each for each in known if each.request is None and at <= (each.finished_ns or at))
            answer = next(unsaved, None)
        answer = self._keep(answer, message_id, block)
        answer.request = answer.request or request
        return answer

    def _keep(self, answer: Answer | None, message_id: str, block: BlockKey | None) -> Answer:
        if answer is None:
            answer = Answer()
            self._by_id.setdefault(message_id, []).append(answer)
        if block:
            self._by_block[block] = answer
            answer.first_block = answer.first_block or block
        return answer
