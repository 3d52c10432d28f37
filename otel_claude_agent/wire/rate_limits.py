"""How near a call came to the API's rate limits, from the headers of its response."""

from typing import NamedTuple

from otel_claude_agent.wire.reported import Header

_BUCKETS = {"requests": "requests", "input_tokens": "input-tokens", "output_tokens": "output-tokens"}
# LiteLLM's proxy passes the API's headers on with the second.
_PREFIXES = ("anthropic-ratelimit-", "llm_provider-anthropic-ratelimit-")
_HEADERS = [
    [(name, f"{prefix}{word}-limit", f"{prefix}{word}-remaining") for name, word in _BUCKETS.items()]
    for prefix in _PREFIXES
]
_MOST_DIGITS = 15


class RateLimit(NamedTuple):
    """One of the API's limits for each minute, and how much of it is left."""

    name: str
    """`requests`, `input_tokens` or `output_tokens`."""
    limit: int
    remaining: int


def fullest_bucket(header: Header) -> RateLimit | None:
    """The limit with the smallest share left. None where the headers tell of none, as on Bedrock."""
    for buckets in _HEADERS:
        fullest, least_share = None, 2.0
        for name, limit_header, remaining_header in buckets:
            given = header(limit_header)
            if given is None:
                continue
            limit, remaining = _count(given), _count(header(remaining_header))
            if not limit or remaining is None:
                continue
            # The tokens that remain are rounded to thousands, which may put them above a small limit.
            remaining = min(remaining, limit)
            if remaining / limit < least_share:
                fullest, least_share = RateLimit(name, limit, remaining), remaining / limit
        if fullest is not None:
            return fullest
    return None


def _count(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) <= _MOST_DIGITS else None
