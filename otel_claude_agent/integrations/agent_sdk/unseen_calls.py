"""Spans for what the CLI's totals hold beyond the calls that it showed, such as a compaction."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from otel_claude_agent.core.records import Endpoint, ModelRequest, ModelResponse
from otel_claude_agent.core.usage import Usage, UsageSource
from otel_claude_agent.tracing.operations import AgentRun, ModelCall
from otel_claude_agent.wire.cli_totals import same_model


@dataclass(slots=True)
class _Compaction:
    """When the CLI summarised the conversation, with a call that it shows no frames of."""

    start_ns: int
    span: ModelCall | None
    end_ns: int | None = None


class UnseenCalls:
    """The calls of one turn that only the CLI's totals tell of."""

    def __init__(self, run: AgentRun, endpoint: Endpoint) -> None:
        self._run = run
        self._endpoint = endpoint
        self._compactions: list[_Compaction] = []

    def on_compacting(self, announced: ModelCall | None, at: int) -> None:
        """The CLI may announce a call and then compact first. That call's span becomes the compaction's."""
        if announced or not self._compactions or self._compactions[-1].end_ns:
            self._compactions.append(_Compaction(at, announced))

    def on_compacted(self, at: int) -> None:
        if self._compactions:
            self._compactions[-1].end_ns = self._compactions[-1].end_ns or at

    def finish(self, unseen: Iterable[tuple[str, Usage]], at: int) -> None:
        """One span for each model, at the time of the last compaction if there was one."""
        last = self._compactions[-1] if self._compactions else _Compaction(at, None)
        for model, usage in unseen:
            if last.span and same_model(last.span.request.model or "", model):
                span, last.span = last.span, None
                span.request.source = UsageSource.RECONCILED
            else:
                request = ModelRequest(model, {}, self._endpoint, source=UsageSource.RECONCILED)
                span = ModelCall(request, self._run.as_parent(), max(last.start_ns, self._run.start_ns))
            span.finish(ModelResponse(usage=usage), None, last.end_ns or at)
        for compaction in self._compactions:
            if compaction.span:
                compaction.span.finish(ModelResponse(), None, compaction.end_ns or at)
