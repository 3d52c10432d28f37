"""Event loops on threads of our own, and jobs that can be started and stopped from any thread.

The adapters' logic is async and runs here, so sync and async callers share it, connections outlive any
one `asyncio.run`, and a sync call works inside a running loop.
"""

import asyncio
import contextlib
import contextvars
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_UNWIND_SECONDS = 15
"""How long a cancelled job is waited for. Its loop may have stopped for good."""

_loops: dict[str, asyncio.AbstractEventLoop] = {}
_running: set[asyncio.Task[None]] = set()


def _leave_the_parents_loops() -> None:
    """A thread does not survive a fork, but a greenlet does, and would read the parent's connections.

    It is left waiting for good, since `threading` has forgotten it and would fail at its end.
    """
    while _loops:
        _loops.popitem()[1].call_soon_threadsafe(threading.Event().wait)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_parents_loops)


def background_loop(name: str = "adapters") -> asyncio.AbstractEventLoop:
    if name not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(name, loop) is loop:
            threading.Thread(target=_serve, args=[loop], name=f"otel-claude-{name}", daemon=True).start()
        else:
            loop.close()
    return _loops[name]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    greenlet = sys.modules.get("greenlet")
    if greenlet and greenlet.getcurrent().parent:
        _hide_from_other_greenlets(greenlet)
    loop.run_forever()


def _hide_from_other_greenlets(greenlet: Any) -> None:
    """Under gevent or eventlet, our thread is a greenlet in the program's own thread.

    asyncio keeps one running loop for each real thread. Unless that is swapped at each switch, all of the
    program seems to run in our loop: `asyncio.run` fails, and Django refuses to query.
    """
    ours, waiting = greenlet.getcurrent(), running_loop()
    asyncio._set_running_loop(None)

    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        nonlocal waiting
        if ours in greenlets:
            running = running_loop()
            asyncio._set_running_loop(waiting)
            waiting = running
        if earlier:
            earlier(event, greenlets)

    earlier = greenlet.settrace(on_switch)


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def is_on_our_loop() -> bool:
    return running_loop() in _loops.values()


class Job(Generic[T]):
    """A coroutine on a given loop. `done` is set only once it has unwound, cancelled or not."""

    def __init__(
        self,
        work: Callable[[], Awaitable[T]],
        loop: asyncio.AbstractEventLoop | None = None,
        context: contextvars.Context | None = None,
    ) -> None:
        self.done: Future[T] = Future()
        self.loop = loop or background_loop()
        self._task: asyncio.Task[None] | None = None
        self._cancelled = False
        self.loop.call_soon_threadsafe(self._start, work, context=context)

    def cancel(self) -> None:
        """Never blocks. Only the first counts, so that nothing interrupts the cleaning up."""
        with contextlib.suppress(RuntimeError):
            self.loop.call_soon_threadsafe(self._cancel)

    def result(self) -> T:
        refuse_to_block(self.loop)
        return self.done.result()

    async def outcome(self) -> T:
        """Cancelling this cancels the job too, and waits for it to unwind."""
        try:
            await finished(self.done)
        except asyncio.CancelledError:
            self.cancel()
            await finished(self.done, _UNWIND_SECONDS)
            raise
        return self.done.result()

    def _start(self, work: Callable[[], Awaitable[T]]) -> None:
        self._task = self.loop.create_task(self._run(work))
        _running.add(self._task)
        self._task.add_done_callback(self._ended)

    async def _run(self, work: Callable[[], Awaitable[T]]) -> None:
        try:
            self.done.set_result(await work())
        except BaseException as error:
            # Even SystemExit is the waiter's business: raised here, it would stop the loop.
            self.done.set_exception(error)

    def _ended(self, task: asyncio.Task[None]) -> None:
        _running.discard(task)
        if not self.done.done():
            self.done.set_exception(asyncio.CancelledError())

    def _cancel(self) -> None:
        if self._task and not self._cancelled:
            self._cancelled = True
            self._task.cancel()


def refuse_to_block(loop: asyncio.AbstractEventLoop) -> None:
    if running_loop() is loop:
        raise RuntimeError("a sync call here would block the event loop that serves it: use the async form")


async def finished(future: Future[T], timeout: float | None = None) -> None:
    """Wait for a future of another thread, whatever its outcome, and leave it alone when cancelled."""
    ended = asyncio.Event()
    loop = asyncio.get_running_loop()
    future.add_done_callback(lambda _: wake(loop, ended))
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await ended.wait()


def wake(loop: asyncio.AbstractEventLoop, event: asyncio.Event) -> None:
    with contextlib.suppress(RuntimeError):  # The waiter's loop has closed.
        loop.call_soon_threadsafe(event.set)


def on_new_thread(task: Callable[[], None]) -> None:
    """Not a pool: nested calls could use one up, and a hung tool would keep the process from ending."""
    threading.Thread(target=task, name="otel-claude-worker", daemon=True).start()


async def run_blocking(
    function: Callable[[], T],
    context: contextvars.Context,
    hand_over: Callable[[Callable[[], None]], None] = on_new_thread,
) -> T:
    """Run a sync function wherever `hand_over` takes it. Once cancelled, it will not start."""
    future: Future[T] = Future()

    def task() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(function))
            except BaseException as error:
                future.set_exception(error)

    hand_over(task)
    try:
        await finished(future)
    finally:
        future.cancel()
    return future.result()
