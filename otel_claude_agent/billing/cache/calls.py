"""What is remembered of a call that used the cache."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from otel_claude_agent.billing.cache.prompt import Prompt, load_body, read_prompt


@dataclass(slots=True, eq=False)
class CachedCall:
    content: bytes | Prompt | None
    """The body, until a diagnosis needs it parsed."""
    size: int
    model: str
    scope: Hashable
    betas: str | None
    started_ns: int
    answered_ns: int
    read: int
    cached: int
    """The tokens up to the last breakpoint: read or written."""
    opening: int = 0
    """Calls of one conversation have the same value here, and most others do not."""
    has_twin: bool = False
    """Another call cached as many tokens with the same opening, so those two do not identify this one."""

    def prompt(self) -> Prompt | None:
        """None if it cannot be compared, or has no breakpoint."""
        content = self.content
        if isinstance(content, bytes):
            prompt = read_prompt(load_body(content))
            self.content = content = prompt if prompt and prompt.marked else None
            self.size = content.size if content else 0
        return content


@dataclass(slots=True)
class Pair:
    """A call that wrote to the cache, beside an earlier one that it might have read from."""

    old_call: CachedCall
    old: Prompt
    new_call: CachedCall
    new: Prompt
    shared: int
    """How many leading blocks are the same, within what both have marked."""

    @property
    def differs(self) -> bool:
        return self.shared < min(self.old.marked, self.new.marked)

    @property
    def shared_tokens(self) -> float:
        """An estimate, which is exact when all that the new call marked is shared."""
        return self.new_call.cached * self.new.weights[self.shared] / self.new.weights[self.new.marked]
