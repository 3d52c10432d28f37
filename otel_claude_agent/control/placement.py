"""Reads each request, asks the planner where breakpoints pay, and learns from the answer's usage."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from otel_claude_agent.cache.prompt import Prompt
from otel_claude_agent.cache.reading import PromptReader
from otel_claude_agent.cache.rules import FIVE_MINUTES_NS, ONE_HOUR_NS, cacheable_tokens
from otel_claude_agent.control.allowance import Allowance
from otel_claude_agent.control.breakpoints import RoomInRequest
from otel_claude_agent.control.planner import BreakpointPlanner, Plan
from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.core.recent import Recent
from otel_claude_agent.core.records import previous_turn_of
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.wire.breakpoints import NewBreakpoint
from otel_claude_agent.wire.formats import compact_body

REMEMBERED_THREADS = 1000


class Placement(NamedTuple):
    """The breakpoints to add to one request."""

    additions: Sequence[NewBreakpoint] = ()
    plan: Plan | None = None
    """None for a request that could not be read."""
    thread: Prompt | None = None
    """What the server will hold after it, if it is the turn of a thread."""


class BreakpointPlacer:
    """Places breakpoints of one lifetime in an app's requests. It keeps none of their text."""

    def __init__(self, ttl: str = "5m", clock_ns: Callable[[], int] = time_ns) -> None:
        self._ttl = ttl
        self._clock_ns = clock_ns
        self._planner = BreakpointPlanner(ONE_HOUR_NS if ttl == "1h" else FIVE_MINUTES_NS)
        self._threads: Recent[str, Prompt] = Recent(REMEMBERED_THREADS)

    def place(
        self,
        request: Mapping[str, Any],
        model: str,
        *,
        account: Hashable = None,
        betas: str | None = None,
        allowance: Allowance | None = None,
    ) -> Placement:
        """`request` is in the Messages API's form. Call `settle` with the result, however the call ends."""
        previous_turn = previous_turn_of(request)
        held = self._threads.get(previous_turn) if previous_turn else None
        if previous_turn and held is None:
            return Placement()
        body = compact_body(request)
        # A reader remembers text, so each request gets a new one.
        read = PromptReader().read(body, betas, held)
        # Past the reader's limits, the tools and the system prompt can still be cached.
        is_whole = read is not None
        read = read or PromptReader().read(compact_body({**request, "messages": []}), betas)
        if read is None:
            return Placement()
        prompt = _without_text(read[0])
        room = RoomInRequest(request, body, prompt, self._ttl, held.messages.message + 1 if held else 0)
        plan = self._planner.plan(
            prompt,
            room,
            cache=(account, model),
            minimum_tokens=cacheable_tokens(model),
            now_ns=self._clock_ns(),
            allowance=allowance,
        )
        additions = [room.addition_at(cut.section, cut.prefix) for cut in plan.added]
        return Placement(additions, plan, prompt if is_whole and request.get("thread") else None)

    def settle(
        self, placement: Placement, usage: Usage | None, response_id: str | None = None
    ) -> Usage | None:
        """Returns the usage that the request would have had without the additions, if that can be told."""
        if placement.thread and response_id:
            self._threads.put(response_id, placement.thread)
        return self._planner.settle(placement.plan, usage) if placement.plan else None


def _without_text(prompt: Prompt) -> Prompt:
    for section in prompt.sections:
        for prefix in section.after():
            prefix.block.text = b""
    return prompt
