"""The attempts of a model call that failed and were made again, and what they said of the rate limit."""

from __future__ import annotations

from sys import intern
from typing import NamedTuple

from otel_claude_agent.core.steps import Step, StepEvent
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import UNKNOWN, Attributes, amount_of, count_of, label_of
from otel_claude_agent.wire.errors import ERROR_TYPES

MOST_COUNTED_RETRIES = 1000
"""No client retries this often. A damaged count must not fill the memory."""


class RateLimit(NamedTuple):
    """The fullest bucket in a response's headers: `requests`, `input_tokens` or `output_tokens`."""

    name: str
    limit: int
    remaining: int


class Retry(NamedTuple):
    """One failed attempt. Of some, only that they happened is known."""

    time_ns: int | None = None
    """When the client began to wait."""
    wait_ms: float | None = None
    status_code: int | None = None
    error: str | None = None
    error_code: str | None = None
    rate_limit: RateLimit | None = None

    @property
    def type(self) -> str:
        """The type of error that the call would have failed with."""
        of_status = ERROR_TYPES.get(self.status_code or 0)
        # Older runs have only the status, or the Claude CLI's own word, such as `rate_limit`.
        if of_status and self.error in (None, of_status.removesuffix("_error")):
            return of_status
        return self.error or str(self.status_code or UNKNOWN)


def retries_of(step: Step) -> tuple[Retry, ...]:
    """From a span's events. Those that it counts and has no event for come first, with nothing known."""
    told = [_retry_of(event) for event in step.events if event.name == names.RETRY_EVENT]
    count = min(count_of(step.attributes, names.RESEND_COUNT) or 0, MOST_COUNTED_RETRIES)
    return (*[Retry()] * (count - len(told)), *told)


def _retry_of(event: StepEvent) -> Retry:
    attributes = event.attributes
    return Retry(
        event.time_ns,
        amount_of(attributes, names.RETRY_DELAY_MS),
        count_of(attributes, names.STATUS_CODE),
        label_of(attributes, names.ERROR_TYPE),
        label_of(attributes, names.ERROR_CODE),
        rate_limit_of(attributes),
    )


def rate_limit_of(attributes: Attributes) -> RateLimit | None:
    """From a chat span, or from one of its retry events."""
    name = label_of(attributes, names.RATE_LIMIT_NAME)
    limit = count_of(attributes, names.RATE_LIMIT_LIMIT)
    remaining = count_of(attributes, names.RATE_LIMIT_REMAINING)
    return RateLimit(intern(name), limit, remaining) if name and limit and remaining is not None else None
