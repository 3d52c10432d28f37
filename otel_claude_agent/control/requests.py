"""What a policy is shown of a call or of an agent's turn, whichever client makes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from otel_claude_agent.core.records import Endpoint


@dataclass(frozen=True, slots=True)
class Account:
    """Whose call it is. Calls of one account and workspace share a prompt cache."""

    scope: tuple[str, str]
    """The base URL, and a digest of the key or of whatever else tells accounts apart there."""
    credential: str = field(repr=False)
    """A secret that stays the same between processes, or empty if there is none."""


@dataclass(frozen=True, slots=True, eq=False)
class OutgoingRequest:
    """A model call that has not been signed or sent yet."""

    model: str | None
    params: Mapping[str, Any] = field(repr=False)
    """The body in the Messages API's form, as JSON values. It may share them with the program: edit none."""
    endpoint: Endpoint
    account: Account
    format: str
    """How it goes over the wire: `MESSAGES`, `CONVERSE` or `CHAT_COMPLETIONS` of `wire.routes`."""
    can_change: bool
    """False if it is signed already, or if breakpoints cannot be added in its format or on its client."""
    trace_id: str
    betas: str | None = None
    """The beta features that it asks for, with commas between."""


@dataclass(frozen=True, slots=True, eq=False)
class OutgoingTurn:
    """What a policy is shown of one prompt to the Claude CLI, and of the work that follows from it."""

    model: str | None
    """The main agent's, unless the CLI has not named it yet and the program left the choice to it."""
    endpoint: Endpoint
    trace_id: str | None
    """None for a prompt that has to wait for a running turn, and has no trace to join."""
