"""One call of a chat model, from its start to its reply, and the streams that the caller reads."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
import queue
import weakref
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from typing import Self, TypeVar

from otel_claude_agent import integrations
from otel_claude_agent.adapters import background
from otel_claude_agent.adapters.errors import ChatModelError, ChatTimeoutError
from otel_claude_agent.adapters.reply import ChatReply
from otel_claude_agent.core.records import Failure, ModelRequest, ModelResponse, ToolRequest, ToolResult
from otel_claude_agent.tracing import owner
from otel_claude_agent.tracing.listeners import ChatModelListener, notify
from otel_claude_agent.tracing.origin import Origin, here

T = TypeVar("T")

CallWork = Callable[["ChatCall"], Awaitable[ChatReply]]
InboxItem = str | Callable[[], None] | None
"""A piece of text, a function for the caller's thread to run, or the end."""


class ChatCall:
    """Made in the caller's thread. The work runs in the background and reaches the caller through `inbox`."""

    def __init__(self, listeners: Iterable[ChatModelListener], timeout: float | None, blocking: bool) -> None:
        integrations.install(keep=True)
        self.timeout = timeout
        self.caller_loop = None if blocking else background.running_loop()
        self.inbox: queue.SimpleQueue[InboxItem] = queue.SimpleQueue()
        self.on_item: Callable[[], None] | None = None
        self.on_text: Callable[[str], None] | None = None
        self.on_first_text: Callable[[], None] | None = None
        self.on_release: Callable[[], None] | None = None
        self.outcome: Future[ChatReply] = Future()
        self.blocking = blocking
        self._context = contextvars.copy_context()
        self._forwarder = ErrorOnceListener(listeners)
        self._origin = here().with_listeners([self._forwarder])
        self._job: background.Job[None] | None = None
        self._stopped_by: BaseException | None = None
        self._has_text = self._new_paragraph = False

    def start(self, work: CallWork) -> None:
        self._job = background.Job(lambda: self._run(work))
        self._job.done.add_done_callback(self._end_if_never_begun)
        if self._stopped_by:  # A short timeout can pass before this thread has got here.
            self._job.cancel()

    def stop(self, error: BaseException | None = None) -> None:
        """End the call with this error, or as cancelled. Never blocks, and works from any thread."""
        if not self.outcome.done():
            self._stopped_by = self._stopped_by or error or asyncio.CancelledError()
            if self._job:
                self._job.cancel()

    def release(self) -> None:
        """The caller has the outcome, or wants no more of it."""
        self.stop()
        on_release, self.on_release = self.on_release, None
        if on_release:
            on_release()

    def emit(self, text: str) -> None:
        if not text:
            return
        (self.on_text or self._put_in_inbox)("\n\n" + text if self._new_paragraph else text)
        if not self._has_text and self.on_first_text:
            self.on_first_text()
        self._has_text, self._new_paragraph = True, False

    def end_paragraph(self) -> None:
        """Keep what the model said before a tool call apart from what it says after."""
        self._new_paragraph = self._has_text

    def failure_of(self, error: BaseException) -> Failure:
        error = self._cause_of(error)
        if isinstance(error, ChatModelError):
            return Failure(error.type, str(error), error.status_code, error)
        return Failure.of(error)

    async def run_function(self, function: Callable[[], T]) -> T:
        """A sync function of the caller's runs in the caller's thread, unless that thread serves a loop."""
        origin = self._origin_of_tool()

        def traced() -> T:
            with origin.entered():
                return function()

        hand_over = self._put_in_inbox if self.blocking else background.on_new_thread
        return await background.run_blocking(traced, self._context.copy(), hand_over)

    async def run_coroutine(self, function: Callable[[], Awaitable[T]]) -> T:
        """An async function of the caller's runs on the caller's loop, to which its resources may be tied."""
        origin = self._origin_of_tool()

        async def traced() -> T:
            with origin.entered():
                return await function()

        loop = self.caller_loop or background.background_loop("tools")
        return await background.Job(traced, loop, self._context.copy()).outcome()

    def _origin_of_tool(self) -> Origin:
        """Under the tool's span. A model call that the tool makes is traced, but is no part of this reply."""
        return Origin(here().context, self._origin.scope).with_listeners(())

    async def _run(self, work: CallWork) -> None:
        timer = None
        if self.timeout is not None:
            late = ChatTimeoutError(f"no complete answer within {self.timeout:g} seconds")
            timer = asyncio.get_running_loop().call_later(self.timeout, self.stop, late)
        with self._origin.entered():
            try:
                outcome: ChatReply | BaseException = await work(self)
            except BaseException as error:
                outcome = error
            if timer:
                timer.cancel()
            self._end(outcome)

    def _end_if_never_begun(self, job: Future[None]) -> None:
        if not self.outcome.done():
            self._end(job.exception() or asyncio.CancelledError())

    def _end(self, outcome: ChatReply | BaseException) -> None:
        if isinstance(outcome, ChatReply):
            self._forwarder.end(None)
            self.outcome.set_result(outcome)
        else:
            self._forwarder.end(self.failure_of(outcome))
            self.outcome.set_exception(self._cause_of(outcome))
        self._put_in_inbox(None)

    def _cause_of(self, error: BaseException) -> BaseException:
        return self._stopped_by or error

    def _put_in_inbox(self, item: InboxItem) -> None:
        self.inbox.put(item)
        if on_item := self.on_item:
            on_item()


class ErrorOnceListener(ChatModelListener):
    """Forwards to the adapter's listeners, and sees to it that the call's failure is reported exactly once.

    An error is held back until it is known whether the call goes on. If it does not, the listeners get the
    exception that the caller gets: a timeout, say, where the integration saw only a cancellation.
    """

    def __init__(self, listeners: Iterable[ChatModelListener]) -> None:
        self._listeners = [
            listener for listener in listeners if listener not in owner.current().options.listeners
        ]
        self._held: Failure | None = None

    def on_request(self, request: ModelRequest) -> None:
        self._release()
        notify(self._listeners, "on_request", request)

    def on_response(self, response: ModelResponse) -> None:
        notify(self._listeners, "on_response", response)

    def on_error(self, error: Failure) -> None:
        self._release()
        self._held = error

    def on_tool_call(self, call: ToolRequest) -> None:
        notify(self._listeners, "on_tool_call", call)

    def on_tool_result(self, result: ToolResult) -> None:
        notify(self._listeners, "on_tool_result", result)

    def end(self, failure: Failure | None) -> None:
        if failure is not None:
            if self._held is None:
                # No integration saw it, so the listeners of the whole process have not heard of it either.
                notify(owner.current().options.listeners, "on_error", failure)
            self._held = failure
        self._release()
        self._listeners = []

    def _release(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            notify(self._listeners, "on_error", held)


class _Stream:
    def __init__(self, call: ChatCall) -> None:
        self._call = call
        # Dropping the stream, as a `break` does, stops the call.
        self._release = weakref.finalize(self, call.release)

    @property
    def reply(self) -> ChatReply:
        outcome = self._call.outcome
        if not outcome.done() or isinstance(outcome.exception(), asyncio.CancelledError):
            raise RuntimeError("the stream has no reply until it has been read to its end")
        return outcome.result()

    def _finish(self) -> None:
        self._release()
        self._call.outcome.result()


class ChatStream(_Stream):
    """The pieces of a reply's text, for a `for` loop."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if self._release.alive:
            try:
                while callable(item := self._call.inbox.get()):
                    item()
            except BaseException:
                self.close()
                raise
            if item is not None:
                return item
            self._finish()
        raise StopIteration

    def close(self) -> None:
        """Stop the call if it is still under way, and wait until it has been cleared up."""
        self._release()
        concurrent.futures.wait([self._call.outcome])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class AsyncChatStream(_Stream):
    """The pieces of a reply's text, for an `async for` loop."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        while self._release.alive:
            try:
                item = self._call.inbox.get_nowait()
            except queue.Empty:
                await self._wait_for_item()
                continue
            if isinstance(item, str):
                return item
            self._finish()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Stop the call if it is still under way, and wait until it has been cleared up."""
        self._release()
        await background.finished(self._call.outcome)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def _wait_for_item(self) -> None:
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        self._call.on_item = lambda: background.wake(loop, arrived)
        try:
            if self._call.inbox.empty():
                await arrived.wait()
        except asyncio.CancelledError:
            await self.aclose()
            raise
        finally:
            self._call.on_item = None
