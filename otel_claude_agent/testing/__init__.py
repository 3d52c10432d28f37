"""Test a Claude program offline: a scripted Messages API on loopback, and span capture."""

from otel_claude_agent.testing.capture import CapturedSpans, capture_spans
from otel_claude_agent.testing.environment import clean_environment
from otel_claude_agent.testing.script import Rejection, Reply, Request, text, thinking, tool_use
from otel_claude_agent.testing.server import ScriptedAPI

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
