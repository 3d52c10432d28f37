"""Agent sessions that are connected before they are needed. Each is handed out once."""

from __future__ import annotations

import asyncio
import contextvars

from otel_claude_agent.adapters.agent_connection import AgentConnection
from otel_claude_agent.adapters.agent_setup import AgentSetup


class WarmPool:
    """Every method runs on the background loop."""

    def __init__(self, setup: AgentSetup, size: int) -> None:
        self._setup = setup
        self._size = size
        self._spares: list[asyncio.Task[AgentConnection]] = []

    def fill(self) -> None:
        self._forget_the_parents()
        while len(self._spares) < self._size:
            # A spare belongs to no call yet, and so to no trace.
            spare = asyncio.create_task(AgentConnection.open(self._setup), context=contextvars.Context())
            spare.add_done_callback(lambda task: task.cancelled() or task.exception())
            self._spares.append(spare)

    async def wait_until_full(self) -> None:
        self._spares = [spare for spare in self._spares if not spare.done() or _is_connected(spare)]
        self.fill()
        await asyncio.gather(*map(asyncio.shield, self._spares))

    async def take(self) -> AgentConnection:
        """A spare that is still alive, or else a new session."""
        self._forget_the_parents()
        while self._spares:
            spare = self._spares.pop(0)
            if spare.done() and not _is_connected(spare):
                continue
            try:
                connection = await asyncio.shield(spare)
                if await connection.is_alive():
                    return connection
            except asyncio.CancelledError:
                self._spares.insert(0, spare)
                raise
            await connection.close()
        return await AgentConnection.open(self._setup)

    async def close(self) -> None:
        self._forget_the_parents()
        spares, self._spares, self._size = self._spares, [], 0
        await asyncio.gather(*map(_discard, spares))

    def _forget_the_parents(self) -> None:
        """After a fork, the spares from before it are not this process's to use."""
        self._spares = [spare for spare in self._spares if spare.get_loop() is asyncio.get_running_loop()]


def _is_connected(spare: asyncio.Task[AgentConnection]) -> bool:
    return not spare.cancelled() and spare.exception() is None


async def _discard(spare: asyncio.Task[AgentConnection]) -> None:
    spare.cancel()
    await asyncio.wait([spare])
    if _is_connected(spare):
        await spare.result().close()
