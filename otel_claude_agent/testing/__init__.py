"""Test a Claude program offline: a scripted Messages API on loopback, and span capture."""

from typing import TYPE_CHECKING, Any

from otel_claude_agent.loopback.messages import Rejection, Request
from otel_claude_agent.testing.environment import clean_environment
from otel_claude_agent.testing.script import Reply, text, thinking, tool_use
from otel_claude_agent.testing.server import ScriptedAPI

if TYPE_CHECKING:
    from otel_claude_agent.testing.capture import CapturedSpans, capture_spans

__all__ = [
    "CapturedSpans",
    "Rejection",
    "Reply",
    "Request",
    "ScriptedAPI",
    "capture_spans",
    "clean_environment",
    "text",
    "thinking",
    "tool_use",
]


def __getattr__(name: str) -> Any:
    """Span capture loads all the tracing, which a process that only serves answers does not need."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from otel_claude_agent.testing import capture

    return getattr(capture, name)
