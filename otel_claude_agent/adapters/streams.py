"""The caller's end of a call: its text as it arrives, and then its reply."""

from __future__ import annotations

import asyncio
import concurrent.futures
import queue
import weakref
from typing import Self

from otel_claude_agent.adapters import background
from otel_claude_agent.adapters.call import Call
from otel_claude_agent.adapters.reply import ChatReply


class _Stream:
    def __init__(self, call: Call) -> None:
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
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if self._release.alive:
            try:
                while callable(delivery := self._call.inbox.get()):
                    delivery()
            except BaseException:
                self.close()
                raise
            if delivery is not None:
                return delivery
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
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        while self._release.alive:
            try:
                delivery = self._call.inbox.get_nowait()
            except queue.Empty:
                await self._wait_for_delivery()
                continue
            if isinstance(delivery, str):
                return delivery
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

    async def _wait_for_delivery(self) -> None:
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        self._call.on_delivery = lambda: background.wake(loop, arrived)
        try:
            if self._call.inbox.empty():
                await arrived.wait()
        except asyncio.CancelledError:
            await self.aclose()
            raise
        finally:
            self._call.on_delivery = None
