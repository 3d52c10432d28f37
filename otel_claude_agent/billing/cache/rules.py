"""The prompt cache's documented figures."""

from functools import lru_cache

from otel_claude_agent.billing.releases import release_of

FIVE_MINUTES_NS = 300 * 10**9
ONE_HOUR_NS = 3600 * 10**9
LOOKBACK_POSITIONS = 20

LONG_TOKENS = 1024
"""A prefix worth a breakpoint of its own."""
HIGHEST_MINIMUM_TOKENS = 4096
NOISE_TOKENS = 16
"""A read that falls short by no more than this is the framing of a turn, not a miss."""

_RAISED_MINIMUMS = {
    ("opus", (4, 5)): 4096,
    ("opus", (4, 6)): 4096,
    ("opus", (4, 7)): 2048,
    ("haiku", (3, 0)): 2048,
    ("haiku", (3, 5)): 2048,
    ("haiku", (4, 5)): 4096,
}


@lru_cache(256)
def cacheable_tokens(model: str) -> int:
    """A length from which this model surely caches a prefix."""
    release = release_of(model)
    return _RAISED_MINIMUMS.get(release, LONG_TOKENS) if release else HIGHEST_MINIMUM_TOKENS
