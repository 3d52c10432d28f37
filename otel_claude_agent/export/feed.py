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
    """The point in a step's life at which a message about it is sent."""

    STARTED = 0
    NOTED = 1
    """The step's last event is new."""
    PROGRESSED = 2
    ENDED = 3


class Message(msgspec.Struct, array_like=True, gc=False):
    """A step as it is at one moment, on its way to the destinations."""

    moment: Moment
    step: Step
    stderr: str = ""
    """The identity of the sender's stderr. One that is captured may be a tool's result, and gets no line."""
    shows_arguments: bool = True


_encode = msgspec.msgpack.Encoder().encode
read_message = msgspec.msgpack.Decoder(Message).decode


class Outlet(Protocol):
    """The destinations themselves, or the channel to the process that has them."""

    stderr_identity: str

    def send(self, message: bytes) -> None:
        """Never waits for a reader or a collector."""

    def flush(self, deadline: float) -> bool:
        """Deliver by that time of the monotonic clock. True if all that was sent has arrived."""


class SpanSource(Protocol):
    """Knows the providers that spans belong to."""

    def step_of(self, record: Record) -> Step:
        """The record's step, with its resource and whatever the program added to the span."""


@dataclass(frozen=True)
class Feed(Consumer):
    """The consumer that sends steps to one set of our destinations.

    It reads our records, not their spans, so it hears every call under any provider and any sampler.
    """

    outlet: Outlet
    settings: Settings
    source: SpanSource
    with_content: bool
    is_remote: bool = False
    """Whether the outlet leads to another process, which assesses calls and ends the steps left open."""

    def __post_init__(self) -> None:
        settings = self.settings
        wants = {
            "wants_arguments": settings.trace and settings.include_args,
            "wants_results": settings.trace and settings.include_results,
            "wants_order": settings.trace,
            "wants_progress": self.is_remote,
            # The text around a miss is shown with its verdict, and only this process has the text.
            "wants_assessment": not self.is_remote or (settings.trace and self.with_content),
            "assesses_calls": self.is_remote,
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
        """Send a step as it is, with whatever content it has."""
        self._post(moment, replace(step, attributes=dict(step.attributes)))

    def _send(self, moment: Moment, record: Record, with_content: bool) -> None:
        step = self.source.step_of(record)
        if with_content:
            self.send_step(moment, step)
            return
        attributes = without_content(step.attributes)
        local = step.local and self._for_the_live_trace(step.local)
        self._post(moment, replace(step, attributes=attributes, status_message=None, local=local))

    def _post(self, moment: Moment, copy: Step) -> None:
        settings = self.settings
        copy.attributes[names.RUN_ID] = settings.run_id
        message = Message(moment, copy, stderr_identity() if settings.trace else "", settings.include_args)
        try:
            encoded = _encode(message)
        except (TypeError, ValueError, OverflowError):
            encoded = _encode(_encodable(message))
        self.outlet.send(encoded)

    def _for_the_live_trace(self, local: LocalDetails) -> LocalDetails:
        return replace(
            local,
            arguments=local.arguments if self.wants_arguments else None,
            result=local.result if self.wants_results else None,
            error=local.error if self.settings.trace else None,
            changed_text=None,
            event_content=None,
        )


def _encodable(value: Any) -> Any:
    """A copy of the value that can be encoded.

    A program may put anything on a span: half a surrogate pair, a huge number, a subclass of `str`.
    """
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
