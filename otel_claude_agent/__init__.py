"""OpenTelemetry tracing, cost and prompt-cache diagnosis for programs that use Claude.

Importing this changes nothing, and each name is loaded when it is first used.

pytest would warn that it cannot rewrite a plugin which `run` has imported, but for this: PYTEST_DONT_REWRITE
"""

import importlib
from typing import TYPE_CHECKING, Any

from otel_claude_agent.core.version import __version__ as __version__

if TYPE_CHECKING:
    from otel_claude_agent.adapters.agent_model import ClaudeAgentChatModel as ClaudeAgentChatModel
    from otel_claude_agent.adapters.anthropic_model import AnthropicChatModel as AnthropicChatModel
    from otel_claude_agent.adapters.chat_model import Capability as Capability
    from otel_claude_agent.adapters.chat_model import ChatModel as ChatModel
    from otel_claude_agent.adapters.errors import AgentProcessError as AgentProcessError
    from otel_claude_agent.adapters.errors import AuthenticationError as AuthenticationError
    from otel_claude_agent.adapters.errors import ChatModelError as ChatModelError
    from otel_claude_agent.adapters.errors import ChatTimeoutError as ChatTimeoutError
    from otel_claude_agent.adapters.errors import McpServerError as McpServerError
    from otel_claude_agent.adapters.errors import RateLimitError as RateLimitError
    from otel_claude_agent.adapters.errors import RequestRejectedError as RequestRejectedError
    from otel_claude_agent.adapters.errors import SessionStateError as SessionStateError
    from otel_claude_agent.adapters.errors import TurnLimitError as TurnLimitError
    from otel_claude_agent.adapters.errors import UnsupportedFeatureError as UnsupportedFeatureError
    from otel_claude_agent.adapters.reply import ChatReply as ChatReply
    from otel_claude_agent.adapters.session import AgentSession as AgentSession
    from otel_claude_agent.adapters.session import AgentSessionChatModel as AgentSessionChatModel
    from otel_claude_agent.adapters.session import SessionState as SessionState
    from otel_claude_agent.core.errors import BudgetExceededError as BudgetExceededError
    from otel_claude_agent.enforcement import budget as budget
    from otel_claude_agent.instrumentor import configure as configure
    from otel_claude_agent.instrumentor import flush as flush
    from otel_claude_agent.instrumentor import instrument as instrument
    from otel_claude_agent.instrumentor import uninstrument as uninstrument
    from otel_claude_agent.render.notebook import SavedRun as SavedRun
    from otel_claude_agent.render.notebook import load as load
    from otel_claude_agent.trace_context import TraceContext as TraceContext
    from otel_claude_agent.tracing.labels import labels as labels
    from otel_claude_agent.tracing.listeners import ChatModelListener as ChatModelListener
    from otel_claude_agent.tracing.owner import Tracing as Tracing
    from otel_claude_agent.tracing.traced_tool import traced_tool as traced_tool

_HOMES = {
    "AgentProcessError": "adapters.errors",
    "AgentSession": "adapters.session",
    "AgentSessionChatModel": "adapters.session",
    "AnthropicChatModel": "adapters.anthropic_model",
    "AuthenticationError": "adapters.errors",
    "BudgetExceededError": "core.errors",
    "Capability": "adapters.chat_model",
    "ChatModel": "adapters.chat_model",
    "ChatModelError": "adapters.errors",
    "ChatModelListener": "tracing.listeners",
    "ChatReply": "adapters.reply",
    "ChatTimeoutError": "adapters.errors",
    "ClaudeAgentChatModel": "adapters.agent_model",
    "McpServerError": "adapters.errors",
    "RateLimitError": "adapters.errors",
    "RequestRejectedError": "adapters.errors",
    "SavedRun": "render.notebook",
    "SessionState": "adapters.session",
    "SessionStateError": "adapters.errors",
    "TraceContext": "trace_context",
    "Tracing": "tracing.owner",
    "TurnLimitError": "adapters.errors",
    "UnsupportedFeatureError": "adapters.errors",
    "budget": "enforcement",
    "configure": "instrumentor",
    "flush": "instrumentor",
    "instrument": "instrumentor",
    "labels": "tracing.labels",
    "load": "render.notebook",
    "traced_tool": "tracing.traced_tool",
    "uninstrument": "instrumentor",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
