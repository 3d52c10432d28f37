"""Claude Code's transcripts as steps: each call once across files, and true to the CLI's totals."""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from hashlib import blake2b
from pathlib import Path
from typing import Any

from otel_claude_agent.cache.history import RequestHistory
from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.records import (
    AgentRecord,
    AgentTotals,
    CallRecord,
    ModelRequest,
    ModelResponse,
    Record,
)
from otel_claude_agent.core.steps import Step, StepEvent
from otel_claude_agent.importers.transcript_file import Call, SavedTotals, TranscriptFile, Turn
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import RECONCILED, TRANSCRIPT_SCOPE
from otel_claude_agent.spans.attributes import describe_end, describe_start, identity_of
from otel_claude_agent.wire.cli_totals import CliTotals

_RESOURCE = {"service.name": "claude-code"}


class Transcripts:
    """Give it the files roughly in the order of time, and then ask for the steps."""

    def __init__(self, prices: Prices, content: Container[str]) -> None:
        self._prices, self._content, self._history = prices, content, RequestHistory()
        self._calls: dict[Hashable, Call] = {}
        self._totals: list[SavedTotals] = []
        self._sources: dict[str, str] = {}
        """By session, the path that led to it."""
        self._forks: set[str] = set()
        """The sessions that begin with calls of another."""
        self._launchers: dict[str, str] = {}
        self._agent_types: dict[str, str] = {}

    def add(
        self, source: str, path: str, blocks: Iterable[bytes], on_damage: Callable[[int], object]
    ) -> bool:
        """Whether the file holds a model call."""
        file = TranscriptFile(self._prices, self._history, self._content)
        file.read(blocks, on_damage)
        self._totals += file.totals
        for agent_id, call_id in file.launchers.items():
            self._launchers.setdefault(agent_id, call_id)
        if file.begins_with_copies:
            self._forks.add(file.calls[0].turn.session)
        for call in file.calls:
            self._sources.setdefault(call.turn.session, source)
            known = self._calls.setdefault(call.key, call)
            # The file that has a call's request is the one that it was made in.
            if call.has_request and not known.has_request:
                self._calls[call.key], call = call, known
            if call.turn.session != self._calls[call.key].turn.session:
                self._forks.add(call.turn.session)
        if file.calls and (subagent := file.calls[0].turn.agent_id):
            self._read_about_agent(subagent, Path(path.removesuffix(".gz")).with_suffix(".meta.json"))
        return bool(file.calls)

    def _read_about_agent(self, agent_id: str, path: Path) -> None:
        with contextlib.suppress(OSError, ValueError, RecursionError):
            about = fields_of(json.loads(path.read_bytes()))
            if call_id := text_of(about.get("toolUseId")):
                self._launchers[agent_id] = call_id
            if kind := text_of(about.get("agentType")):
                self._agent_types[agent_id] = kind

    def steps(self) -> Iterator[tuple[str, Step]]:
        """Each with the path that led to it."""
        calls = sorted(self._calls.values(), key=lambda call: call.record.start_ns)
        calls += list(self._unseen_calls(calls))
        self._calls.clear()
        by_turn: dict[Turn, list[Call]] = defaultdict(list)
        for call in calls:
            by_turn[call.turn].append(call)
        wanted = set(self._launchers.values())
        launchers: dict[str | None, tuple[str, str]] = {}
        latest_turns: dict[str, tuple[str, str]] = {}
        for turn in sorted(by_turn, key=lambda turn: (turn.start_ns, turn.agent_id is not None)):
            above = None
            if turn.agent_id:
                above = launchers.get(self._launchers.get(turn.agent_id)) or latest_turns.get(turn.session)
            for step in self._steps_of(turn, by_turn.pop(turn), above):
                if step.parent_id is None:
                    latest_turns[turn.session] = step.trace_id, step.span_id
                elif (call_id := step.attributes.get(names.TOOL_CALL_ID)) in wanted:
                    launchers[call_id] = step.trace_id, step.span_id
                yield self._sources[turn.session], step

    def _steps_of(self, turn: Turn, calls: list[Call], above: tuple[str, str] | None) -> Iterator[Step]:
        trace_id, parent_id = above or (_digest(turn.key, 16), None)

        def step_of(record: Record, key: object, parent_id: str | None, events: list[StepEvent]) -> Step:
            record.conversation_id, record.labels = turn.session, turn.labels
            name, kind, attributes = identity_of(record)
            describe_start(record, attributes)
            describe_end(record, attributes)
            attributes[names.RUN_ID] = attributes["session.id"] = turn.session
            times, failure = (record.start_ns, record.end_ns or record.start_ns), record.failure
            ids = trace_id, _digest(key, 8), parent_id
            message = failure.message if failure else None
            rest: dict[str, Any] = {"kind": kind, "scope": TRANSCRIPT_SCOPE, "resource": _RESOURCE}
            return Step(name, *ids, *times, attributes, bool(failure), message, events, **rest)

        records = [record for call in calls for record in (call.record, *call.tools)]
        agent_type = turn.agent_id and self._agent_types.get(turn.agent_id, "subagent")
        agent = AgentRecord(AgentTotals(agent_type), start_ns=min(turn.start_ns, calls[0].record.start_ns))
        agent.end_ns = max(record.end_ns or record.start_ns for record in records)
        agent.failure = calls[-1].record.failure
        root = step_of(agent, turn.key, parent_id, turn.events)
        yield root
        for call in calls:
            step = step_of(call.record, call.key, root.span_id, call.events)
            response = call.record.response
            if response.usage and not response.stop_reason and not call.record.request.source:
                # The row was written before the answer ended, and its output count is a placeholder.
                step.attributes[names.USAGE_PARTIAL] = True
            yield step
            for tool in call.tools:
                yield step_of(tool, (call.key, tool.request.call_id), root.span_id, [])

    def _unseen_calls(self, calls: list[Call]) -> Iterator[Call]:
        """What the CLI was billed for beyond the calls that have rows, such as compactions."""
        by_session: dict[str, list[Call]] = defaultdict(list)
        for call in calls:
            by_session[call.turn.session].append(call)
        by_count: dict[str, list[SavedTotals]] = defaultdict(list)
        final: dict[str, dict[str, SavedTotals]] = defaultdict(dict)
        for saved in self._totals:
            by_count[saved.began].append(saved)
            final[saved.session][saved.began] = saved
        for session, own_calls in by_session.items():
            totals = CliTotals(starts_at_zero=True)
            for saved in final[session].values():
                totals.restart()
                if self._take_off_inherited(totals, saved, by_count[saved.began], by_session):
                    totals.add_billed(totals.read_result({"modelUsage": saved.by_model}) or {})
            for call in own_calls:
                if usage := call.record.response.usage:
                    totals.add_traced(call.record.response.model or "", usage, failed=False)
            yield from _calls_for(totals, own_calls, self._prices)

    def _take_off_inherited(
        self,
        totals: CliTotals,
        saved: SavedTotals,
        same_count: list[SavedTotals],
        calls: dict[str, list[Call]],
    ) -> bool:
        """A fork counts on from the session that it left. False if it is not known where that stood."""
        own = calls[saved.session]
        first_ns = next((call for call in own if call.has_request), own[0]).record.start_ns
        earlier = [each for each in same_count if each.session != saved.session and each.time_ns <= first_ns]
        if not earlier:
            return saved.session not in self._forks
        parent = max(earlier, key=lambda each: each.time_ns)
        totals.read_result({"modelUsage": parent.by_model})
        return not any(
            parent.time_ns < call.record.start_ns < first_ns for call in calls.get(parent.session, ())
        )


def _calls_for(totals: CliTotals, seen: list[Call], prices: Prices) -> Iterator[Call]:
    """They go with the session's latest compaction, or else at its end."""
    turns = [call.turn for call in seen if not call.turn.agent_id] or [seen[-1].turn]
    turn = next((turn for turn in reversed(turns) if turn.events), turns[-1])
    ends = [call.record.end_ns or 0 for call in seen if call.turn is turn]
    for model, usage in totals.settle():
        tariff = prices.tariff_for(model)
        response = ModelResponse(usage=usage, cost_usd=tariff.cost(usage) if tariff else None)
        record = CallRecord(ModelRequest(model, {}, source=RECONCILED), response, start_ns=max(ends))
        yield Call((turn.session, model), turn, record, False, [])


def _digest(key: object, size: int) -> str:
    return blake2b(ascii(key).encode(), digest_size=size).hexdigest()
