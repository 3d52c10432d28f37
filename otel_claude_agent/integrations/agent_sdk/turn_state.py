"""What the agents of one turn share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from otel_claude_agent.core.records import Endpoint, Failure
from otel_claude_agent.integrations.agent_sdk.tools import AskedTool
from otel_claude_agent.wire.cli_totals import CliTotals


@dataclass(slots=True)
class TurnState:
    """What the main agent of a turn shares with its subagents."""

    endpoint: Endpoint
    totals: CliTotals
    on_abandon: Callable[[Failure | None], object]
    model: str | None = None
    """The one that the main agent asks for."""
    seen_ids: set[str] = field(default_factory=set)
    """Of messages and notices. Most things come twice, as a frame and in a transcript."""
    tools: dict[str, AskedTool] = field(default_factory=dict)
