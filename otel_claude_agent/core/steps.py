"""A span as the views read it, whether it is running now or comes from a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol


class StepEvent(NamedTuple):
    name: str
    time_ns: int
    attributes: Mapping[str, Any]


@dataclass(slots=True)
class LocalDetails:
    """What travels beside a live span and never in it. Secrets are already masked."""

    arguments: Any = None
    result: Any = None
    error: str | None = None
    changed_text: tuple[str, str] | None = None
    """Around the change behind a cache miss, before and after. Only with content capture."""


@dataclass(slots=True)
class Step:
    name: str
    trace_id: str
    span_id: str
    parent_id: str | None
    start_ns: int
    end_ns: int | None
    """None while it runs."""
    attributes: Mapping[str, Any]
    failed: bool = False
    status_message: str | None = None
    events: Sequence[StepEvent] = ()
    depth: int = 0
    """How many subagents deep it is. A subagent's own step counts itself."""
    local: LocalDetails | None = None


class Watcher(Protocol):
    """Sees our spans as they happen, whatever the provider and the sampler do with them."""

    wants_results: bool
    """Whether to mask and hand over the results of tools, which can be long."""

    def step_started(self, step: Step) -> None: ...

    def step_event(self, step: Step, event: StepEvent) -> None: ...

    def step_ended(self, step: Step) -> None: ...
