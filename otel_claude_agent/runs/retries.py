"""The attempts of a model call that failed and were made again."""

from __future__ import annotations

from typing import NamedTuple

from otel_claude_agent.core.steps import Step, StepEvent
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import amount_of, count_of, label_of

MOST_COUNTED_RETRIES = 1000
"""No client retries this often. A damaged count must not fill the memory."""


class Retry(NamedTuple):
    """One failed attempt. Of some, only that they happened is known."""

    time_ns: int | None = None
    """When the client began to wait."""
    wait_ms: float | None = None
    status_code: int | None = None
    error: str | None = None
    error_code: str | None = None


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
        label_of(attributes, "anthropic.error.code"),
    )
