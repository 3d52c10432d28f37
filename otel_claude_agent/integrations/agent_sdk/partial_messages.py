"""Ask the CLI for partial messages, which carry a call's final usage, and keep them from the program."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from typing import Any

from otel_claude_agent.core.guard import guarded
from otel_claude_agent.integrations.agent_sdk import internals
from otel_claude_agent.integrations.agent_sdk.launch import environment_of, is_on

_FLAG = "--include-partial-messages"


class Diversion:
    """Stands in for a transport's `read_messages`. What the flag added goes to `sink` alone."""

    def __init__(self, read: Callable[[], AsyncIterator[Any]]) -> None:
        self.read = read
        self.sink: Callable[[Any], object] = lambda frame: None

    def __call__(self) -> _Remainder:
        return _Remainder(self)


class _Remainder:
    # Not a generator: the event loop would have one more of them to finalise.
    def __init__(self, diversion: Diversion) -> None:
        self._diversion = diversion
        self._frames = diversion.read()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._frames, name)

    def __aiter__(self) -> _Remainder:
        return self

    async def __anext__(self) -> Any:
        while True:
            frame = await anext(self._frames)
            kind = frame.get("type") if type(frame) is dict else None
            if kind != "stream_event" and (kind != "system" or frame.get("status") != "requesting"):
                return frame
            self._diversion.sink(frame)


@guarded
def switch_on(transport: Any, command: list[str]) -> list[str] | None:
    """The command with the flag, or None if the program has asked for partial messages itself."""
    if _FLAG in command or is_on(environment_of(transport), "CLAUDE_CODE_INCLUDE_PARTIAL_MESSAGES"):
        return None
    if diversion_of(transport) is None:
        internals.TRANSPORT_READ.replace(transport, Diversion)
    return [*command, _FLAG] if diversion_of(transport) else None


def diversion_of(transport: Any) -> Diversion | None:
    read = getattr(transport, internals.TRANSPORT_READ.name, None)
    return read if isinstance(read, Diversion) else None
