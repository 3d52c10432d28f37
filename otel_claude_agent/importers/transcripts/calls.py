"""What the rows of a transcript are made into: model calls, with their tools and their agent."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct, field

from otel_claude_agent.core.records import CallRecord, ToolRecord
from otel_claude_agent.core.steps import StepEvent
from otel_claude_agent.importers.transcripts.sizes import SizedPrompt
from otel_claude_agent.pricing.rates import TokenRates


class Invocation(Struct, eq=False):
    """One prompt to the main agent with all that follows from it, or the whole work of a subagent."""

    key: str
    session: str
    start_ns: int
    labels: Mapping[str, str]
    agent_id: str | None = None
    """Only a subagent has one."""
    events: list[StepEvent] = field(default_factory=list)


class Call(Struct, eq=False):
    """One model call, as one file tells of it. Other files may have copies."""

    answer_id: str
    """The message's id, which a gateway may repeat."""
    invocation: Invocation
    record: CallRecord
    history: str = ""
    """The same for the calls of one agent, up to a compaction."""
    request_ref: str | None = None
    """The CLI's own id for the request."""
    has_request: bool = False
    """Whether the file has that request. A fork's file lacks those of the calls that it copied."""
    is_relayed: bool = False
    """Whether it is from a log or a report of progress, and not from its agent's own transcript."""
    is_in_totals: bool = False
    """Whether a result in its log has counted it."""
    prompt: SizedPrompt | None = None
    rates: TokenRates | None = None
    """Known once it is priced."""
    retries: list[StepEvent] = field(default_factory=list)
    tools: list[ToolRecord] = field(default_factory=list)

    @property
    def is_partial(self) -> bool:
        """Whether its row was written before the answer ended, and no total makes up for that."""
        response = self.record.response
        if response.usage is None or self.is_in_totals:
            return False
        if response.usage.output_tokens is None:
            return True
        return not response.stop_reason and not self.record.request.source
