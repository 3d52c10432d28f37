"""What a traced process hands to our destinations: each step, with no more content than is allowed."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from otel_claude_agent.core.records import Consumer, Record
from otel_claude_agent.core.settings import Settings
from otel_claude_agent.core.steps import LocalDetails, Step, StepEvent
from otel_claude_agent.core.system import stderr_identity
from otel_claude_agent.spans import names
from otel_claude_agent.spans.content import without_content


class Moment(enum.IntEnum):
    STARTED = 0
    NOTED = 1
    """The step's last event is new."""
    PROGRESSED = 2
    ENDED = 3


class Message(msgspec.Struct, array_like=True, gc=False):
    moment: Moment
    step: Step
    stderr: str = ""
    """The identity of the sender's stderr. One that is captured may be a tool's result, and gets no line."""
    shows_arguments: bool = True


read_message = msgspec.msgpack.Decoder(Message).decode


class Outlet(Protocol):
    """The destinations themselves, or the channel to the process that has them."""

    stderr_identity: str

    def send(self, message: bytes) -> None:
        """Never waits for a reader or a collector."""

    def flush(self, deadline: float) -> bool:
        """Deliver by that time of the monotonic clock. True if all that was sent has arrived."""


class SpanSource(Protocol):
    def step_of(self, record: Record) -> Step:
        """A copy of the record's step, with its resource and whatever the program added to the span."""


@dataclass(frozen=True)
class Feed(Consumer):
    """It reads our records, not their spans, so it hears every call under any provider and any sampler."""

    outlet: Outlet
    settings: Settings
    source: SpanSource
    with_content: bool
    is_remote: bool = False
    """Whether the outlet outlives this process, and so can end the steps that it leaves open."""

    def __post_init__(self) -> None:
        settings = self.settings
        wants = {
            "wants_arguments": settings.trace and settings.include_args,
            "wants_results": settings.trace and settings.include_results,
            "wants_order": settings.trace,
            "wants_progress": self.is_remote,
        }
        vars(self).update(wants)

    def started(self, record: Record) -> None:
        if self.is_remote or self.settings.trace:
            self._send(Moment.STARTED, record, self.with_content)

    def noted(self, record: Record, event: StepEvent) -> None:
        if self.is_remote or self.settings.trace:
            self._send(Moment.NOTED, record, with_content=False)

    def progressed(self, record: Record) -> None:
        if self.is_remote:
            self._send(Moment.PROGRESSED, record, with_content=False)

    def ended(self, record: Record) -> None:
        self._send(Moment.ENDED, record, self.with_content)

    def send_step(self, moment: Moment, step: Step) -> None:
        step.attributes = {**step.attributes, names.RUN_ID: self.settings.run_id}
        stderr = stderr_identity() if self.settings.trace else ""
        message = Message(moment, step, stderr, self.settings.include_args)
        try:
            encoded = msgspec.msgpack.encode(message)
        except (TypeError, ValueError, OverflowError):
            encoded = msgspec.msgpack.encode(_encodable(message))
        self.outlet.send(encoded)

    def _send(self, moment: Moment, record: Record, with_content: bool) -> None:
        step = self.source.step_of(record)
        if step.local and not with_content:
            step.attributes, step.status_message = without_content(step.attributes), None
            step.local = self._for_the_local_trace(step.local)
        self.send_step(moment, step)

    def _for_the_local_trace(self, local: LocalDetails) -> LocalDetails:
        return replace(
            local,
            arguments=local.arguments if self.wants_arguments else None,
            result=local.result if self.wants_results else None,
            error=local.error if self.settings.trace else None,
            changed_text=None,
            event_content=None,
        )


def _encodable(value: Any) -> Any:
    """A program may put anything on a span: half a surrogate pair, a huge number, a subclass of `str`."""
    if isinstance(value, msgspec.Struct):
        return replace(value, **_encodable(msgspec.structs.asdict(value)))
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if value is None or isinstance(value, (bool, bytes)):
        return value
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int) and value.bit_length() < 64:
        return int(value)
    if isinstance(value, Mapping):
        return {_encodable(str(key)): _encodable(item) for key, item in value.items()}
    return [*map(_encodable, value)] if isinstance(value, Sequence) else str(value)
