"""A span as plain data: running now, on its way to a destination, or read from a file."""

from typing import Any

from msgspec import Struct, field


class StepEvent(Struct, array_like=True, gc=False):
    """Something that happened during a step, such as a retry."""

    name: str
    time_ns: int
    attributes: dict[str, Any]
    dropped_attributes: int = 0


class StepLink(Struct, array_like=True, gc=False):
    """A step's link to a span that is not its parent."""

    trace_id: str
    span_id: str
    attributes: dict[str, Any]
    dropped_attributes: int = 0
    is_remote: bool = False


class ExportDetails(Struct, array_like=True, gc=False):
    """The fields of a span that only an exporter reads."""

    parent_is_remote: bool = False
    dropped_attributes: int = 0
    dropped_events: int = 0
    dropped_links: int = 0
    scope_schema_url: str | None = None
    scope_attributes: dict[str, Any] | None = None
    resource_schema_url: str | None = None


class LocalDetails(Struct, omit_defaults=True, gc=False):
    """What travels beside a live span and never in it. Secrets are already masked."""

    arguments: Any = None
    result: Any = None
    error: str | None = None
    changed_text: tuple[str, str] | None = None
    """Around the change behind a cache miss, before and after. Only with content capture."""
    event_content: dict[str, Any] | None = None
    """The content attributes for its log event, if content goes there."""
    chunks: int = 0
    """How many deltas a stream brought."""
    agent_id: str = ""
    """The span id of the agent that it works for. Spans of the program's may stand between the two."""
    agent_calls: tuple[int, int] = (0, 0)
    """An agent's own model calls and tool calls."""
    metric_labels: dict[str, Any] | None = None
    """Those of the program's labels that it wants on metrics too."""
    is_only_shown: bool = False
    """A framework has made the span for this call, so the step is neither saved nor exported."""
    call_facts: bytes | None = None
    """What the delivery process needs to price and judge a model call: see `export/assessment.py`."""
    is_assessed: bool = False
    """Whether the program has written the call's usage, cost and verdict on the step itself."""


class Step(Struct, array_like=True, gc=False):
    """A span as plain data."""

    name: str
    trace_id: str
    span_id: str
    parent_id: str | None
    start_ns: int
    end_ns: int | None
    """None while it runs."""
    attributes: dict[str, Any]
    failed: bool = False
    status_message: str | None = None
    events: list[StepEvent] = field(default_factory=list)
    depth: int = 0
    """How many subagents deep it is. A subagent's own step counts itself."""
    local: LocalDetails | None = None
    """Only our own live steps have it."""
    kind: str = "INTERNAL"
    marked_ok: bool = False
    scope: str = ""
    scope_version: str | None = None
    resource: dict[str, Any] = field(default_factory=dict)
    links: list[StepLink] = field(default_factory=list)
    trace_state: str = ""
    sampled: bool = True
    sent_by_program: bool = False
    """The program's own OTLP exporter has it, and reads the same standard variables as we do."""
    export_details: ExportDetails | None = None

    @property
    def status(self) -> str:
        return "ERROR" if self.failed else "OK" if self.marked_ok else "UNSET"
