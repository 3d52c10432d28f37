"""The words of a cache verdict, and the description of a call from which a judge reaches one."""

from __future__ import annotations

from enum import StrEnum

from msgspec import Struct


class Outcome(StrEnum):
    """What the prompt cache did for a call."""

    HIT = "hit"
    WRITE = "write"
    MISS = "miss"
    UNCACHED = "uncached"


class Cause(StrEnum):
    """Why a call paid more than it had to."""

    MODEL_CHANGED = "model_changed"
    ACCOUNT_CHANGED = "account_changed"
    TOOLS_CHANGED = "tools_changed"
    SYSTEM_CHANGED = "system_changed"
    MESSAGES_CHANGED = "messages_changed"
    PARAMETERS_CHANGED = "parameters_changed"
    CONTEXT_EDITED = "context_edited"
    EXPIRED = "expired"
    LOOKBACK_EXCEEDED = "lookback_exceeded"
    CONCURRENT_WRITE = "concurrent_write"
    TOO_SHORT = "too_short"
    NO_BREAKPOINT = "no_breakpoint"
    UNKNOWN = "unknown"
    # One call cannot show these two, so only a fix has them.
    NEVER_READ = "never_read"
    LIFETIME_TOO_LONG = "lifetime_too_long"


class BlockChange(Struct, array_like=True, frozen=True, gc=False):
    """How a prompt's first new block differs from the earlier block that it resembles."""

    section: int
    count: int
    """The block is the last of the section's first `count`."""
    location: str
    """The same place in a verdict's words, such as `system[0]`."""
    earlier: int
    """The keyed fingerprint of the earlier block."""
    offset: int
    """The index of the first character that differs."""
    share_kept: float = 0.0
    """The share of the text that the two have in common, or 0 where that was not measured."""


class ApiAccount(Struct, array_like=True, frozen=True, gc=False):
    """What the API's response itself says about the cache."""

    miss_reason: str | None = None
    """The type of `diagnostics.cache_miss_reason`."""
    missed_tokens: int = 0
    dropped_blocks: tuple[str, ...] = ()
    """The locations of the blocks that `input_transformations` lists as removed from the prompt."""


class PromptDescription(Struct, array_like=True, gc=False):
    """All that the cache judge needs of a call besides its usage. It holds no text.

    It goes to the judge and no further. Of its fields only `fingerprints` is put on every span, since the
    offset at which two users' questions part would help to guess one of them.
    """

    model: str
    started_ns: int
    fingerprints: str | None = None
    """The prompt, in the format of docs/spans-and-metrics.md. None if the request could not be read."""
    history_id: str | None = None
    """For a call with no fingerprints: equal for calls of which each continues the one before."""
    api: ApiAccount | None = None
    change: BlockChange | None = None
    cached_elsewhere: int = 0
    """The tokens that the conversation's previous call cached, if its fingerprints have another key."""
    continues_thread: bool = False
    """Whether the server holds the earlier turns."""

    def is_change_at(self, location: str | None, offset: int | None) -> bool:
        """Is a verdict with this location and offset about `change`, so that the text around it applies?"""
        return self.change is not None and (self.change.location, self.change.offset) == (location, offset)
