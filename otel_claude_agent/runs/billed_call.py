"""The former name of `CallRow`."""

from otel_claude_agent.runs.calls import CallRow

BilledCall = CallRow
