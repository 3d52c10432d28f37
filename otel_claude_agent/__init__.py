"""OpenTelemetry tracing, cost and prompt-cache diagnosis for programs that use Claude.

Importing this changes nothing, and each name is loaded when it is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from otel_claude_agent.core.version import __version__ as __version__

if TYPE_CHECKING:
    from otel_claude_agent.genai.listeners import ChatModelListener as ChatModelListener
    from otel_claude_agent.genai.traced_tool import traced_tool as traced_tool
    from otel_claude_agent.instrumentor import configure as configure
    from otel_claude_agent.instrumentor import instrument as instrument
    from otel_claude_agent.instrumentor import uninstrument as uninstrument
    from otel_claude_agent.trace_context import TraceContext as TraceContext

_HOMES = {
    "ChatModelListener": "genai.listeners",
    "TraceContext": "trace_context",
    "configure": "instrumentor",
    "instrument": "instrumentor",
    "traced_tool": "genai.traced_tool",
    "uninstrument": "instrumentor",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
