"""The interface that the adapters share. An adapter says only what work a call is."""

from __future__ import annotations

import abc
import asyncio
import enum
import functools
import weakref
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Self

from otel_claude_agent.adapters import background
from otel_claude_agent.adapters.call import AsyncChatStream, CallWork, ChatCall, ChatStream
from otel_claude_agent.adapters.errors import ChatModelError, SessionStateError, UnsupportedFeatureError
from otel_claude_agent.adapters.messages import Json, messages_of
from otel_claude_agent.adapters.reply import ChatReply
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.records import ANTHROPIC
from otel_claude_agent.tracing.listeners import ChatModelListener

if TYPE_CHECKING:
    from anthropic.types import Message, MessageParam

    TextOrMessages = str | Iterable[MessageParam | Message]

Closer = Callable[[], Awaitable[None]]


class Capability(enum.StrEnum):
    """Something that only some chat models can do."""

    JSON_OUTPUT = "json_output"
    """It takes a `response_format`."""
    TOOLS = "tools"
    """It runs functions and MCP servers' tools."""
    CALLER_TOOLS = "caller_tools"
    """It takes tool definitions, and returns the model's calls for the caller to run."""
    HISTORY = "history"
    """It sends the earlier messages of the prompt."""


class ChatModel(abc.ABC):
    """Each call takes the adapter's parameters as keywords, `timeout` among them, in place of its defaults.

    With `on_text`, each piece of text goes to that function in place of the stream: on the listeners' thread,
    and in order with what they hear.
    """

    supported_capabilities: ClassVar[frozenset[Capability]]
    provider: str = ANTHROPIC

    def __init__(
        self, listeners: Iterable[ChatModelListener], timeout: float | None, parameters: Mapping[str, Any]
    ) -> None:
        self.listeners = list(listeners)
        self.timeout = _checked_timeout(timeout)
        self.default_request_parameters: Mapping[str, Any] = MappingProxyType(_given(parameters))
        self._calls: set[ChatCall] = set()
        self._closers: tuple[Closer, ...] = ()
        self._closed = False

    def chat(self, prompt: TextOrMessages, **parameters: Any) -> ChatReply:
        with self.stream(prompt, **parameters) as stream:
            for _ in stream:
                pass
        return stream.reply

    async def achat(self, prompt: TextOrMessages, **parameters: Any) -> ChatReply:
        async with self.astream(prompt, **parameters) as stream:
            async for _ in stream:
                pass
        return stream.reply

    def stream(self, prompt: TextOrMessages, **parameters: Any) -> ChatStream:
        background.refuse_to_block(background.background_loop())
        return ChatStream(self._start(prompt, parameters, blocking=True))

    def astream(self, prompt: TextOrMessages, **parameters: Any) -> AsyncChatStream:
        return AsyncChatStream(self._start(prompt, parameters, blocking=False))

    def close(self) -> None:
        """Fail the calls under way and free what the adapter holds. Closing again does nothing."""
        self._close().result()

    async def aclose(self) -> None:
        await background.finished(self._close().done)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    @abc.abstractmethod
    def _plan(self, messages: list[Json], parameters: Json, call: ChatCall) -> CallWork:
        """Check a call and return its work, in the caller's thread. What this raises is a refusal."""

    def _audience(self) -> list[ChatModelListener]:
        return self.listeners

    def _hold(self, *closers: Closer) -> None:
        """Run these when the adapter is closed, or dropped. They must not refer to it."""
        self._closers = closers
        # At exit the processes end by themselves, when their input does.
        weakref.finalize(self, background.Job, functools.partial(_run_all, closers)).atexit = False

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise SessionStateError(f"this {type(self).__name__} is closed")

    def _refuse_all_but(self, accepted: Collection[str], parameters: Mapping[str, Any]) -> None:
        adapter = type(self).__name__
        refused = [name for name in parameters if name not in accepted]
        if "response_format" in refused:
            raise UnsupportedFeatureError(f"{adapter} cannot promise JSON output: use AnthropicChatModel")
        if refused:
            hint = "" if Capability.JSON_OUTPUT in self.supported_capabilities else ": see AnthropicChatModel"
            raise UnsupportedFeatureError(f"{adapter} cannot honour {', '.join(refused)}{hint}")

    def _start(self, prompt: TextOrMessages, parameters: Json, *, blocking: bool) -> ChatCall:
        call = ChatCall(self._audience(), _checked_timeout(parameters.pop("timeout", self.timeout)), blocking)
        call.on_text = parameters.pop("on_text", None)
        self._refuse_if_closed()
        call.start(self._plan(messages_of(prompt), _given(parameters), call))
        self._watch(call)
        return call

    def _watch(self, call: ChatCall) -> None:
        self._calls.add(call)
        # This also keeps an adapter that the caller has dropped alive until the call ends.
        call.outcome.add_done_callback(lambda _: self._calls.discard(call))
        if self._closed:
            self._fail(call)

    def _fail(self, call: ChatCall) -> None:
        call.stop(ChatModelError(f"the {type(self).__name__} was closed during the call"))

    def _close(self) -> background.Job[None]:
        self._closed = True
        return background.Job(self._wind_down)

    async def _wind_down(self) -> None:
        calls = list(self._calls)
        for call in calls:
            self._fail(call)
        await asyncio.gather(*(background.finished(call.outcome) for call in calls))
        await _run_all(self._closers)


async def _run_all(closers: Iterable[Closer]) -> None:
    for close in closers:
        await close()


def _given(parameters: Mapping[str, Any]) -> Json:
    """Without those that ask for nothing."""
    given = {name: value for name, value in parameters.items() if value is not None and value != []}
    if given.get("response_format") in ("text", {"type": "text"}):
        del given["response_format"]
    if given.get("cache_ttl", "5m") not in ("5m", "1h", "off"):
        raise InputError(f"cache_ttl must be '5m', '1h' or 'off', not {given['cache_ttl']!r}")
    return given


def _checked_timeout(timeout: Any) -> float | None:
    if timeout is not None and not (isinstance(timeout, (int, float)) and timeout > 0):
        raise InputError(f"the timeout must be a positive number of seconds or None, not {timeout!r}")
    return None if timeout is None else float(timeout)
