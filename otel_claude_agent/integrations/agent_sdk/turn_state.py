"""What the agents of one turn have in common."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from otel_claude_agent.core.records import Endpoint, Failure
from otel_claude_agent.integrations.agent_sdk.totals import Ledger

if TYPE_CHECKING:
    from otel_claude_agent.integrations.agent_sdk.tools import Tool


@dataclass(slots=True)
class Shared:
    endpoint: Endpoint
    ledger: Ledger
    on_abandon: Callable[[Failure | None], object]
    model: str | None = None
    """The one that the main agent asks for."""
    message_ids: set[str] = field(default_factory=set)
    """With `tools`, what has been seen: most things come twice, as a frame and in a transcript."""
    tools: dict[str, Tool] = field(default_factory=dict)
