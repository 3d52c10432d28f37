"""The `traceparent` header that the SDK's own span would have sent."""

from typing import Any

from opentelemetry import propagate

from otel_claude_agent.core.guard import record_fault


def write(headers: Any) -> None:
    try:
        propagate.inject(headers)
    except Exception:
        record_fault()
