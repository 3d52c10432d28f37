"""The sessions in a set of transcripts and logs: each call once, and true to the CLI's totals."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.importers.transcripts.assessing import TranscriptAssessor, has_unexplained_miss
from otel_claude_agent.importers.transcripts.calls import Call, Invocation
from otel_claude_agent.importers.transcripts.copies import DistinctCalls
from otel_claude_agent.importers.transcripts.file import TranscriptFile
from otel_claude_agent.importers.transcripts.steps import PlacedInvocation, id_from
from otel_claude_agent.importers.transcripts.totals import LoggedBill, SavedTotals, unseen_calls
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.spans import names

MOST_REQUESTS_ALWAYS_REBUILT = 1000
"""Rebuilding a request takes ten times as long as all else. With more, only some files' are rebuilt."""


class TranscriptSource(NamedTuple):
    """A transcript or a log that is to be read."""

    given: str
    """The path that led to it, as the user named it."""
    path: str
    is_log: bool
    read_again: Callable[[], Iterable[bytes]]


class Sessions:
    """`add` the files roughly in the order of time, and then ask for the `invocations`."""

    def __init__(self, prices: Prices, content: Container[str]) -> None:
        """`content` names the attributes of content that are wanted. No other text is kept."""
        self._prices, self._content = prices, content
        self._assessor = TranscriptAssessor(prices)
        self._calls = DistinctCalls()
        self._saved_totals: list[SavedTotals] = []
        self._logged_bills: list[LoggedBill] = []
        self._with_requests: list[tuple[TranscriptSource, list[Call]]] = []
        self._sources: dict[str, str] = {}
        """By session, the path that led to it."""
        self._launchers: dict[str, str] = {}
        self._agent_types: dict[str, str] = {}

    def add(
        self, source: TranscriptSource, blocks: Iterable[bytes], on_damage: Callable[[int], object]
    ) -> TranscriptFile:
        undated_ns = _time_of(source.path) if source.is_log else 0
        file = TranscriptFile(self._content, is_log=source.is_log, undated_ns=undated_ns)
        file.read(blocks, on_damage)
        self._assessor.assess_by_counters(file.calls)
        self._saved_totals += file.saved_totals
        self._logged_bills += file.logged_bills
        self._agent_types |= file.agent_types
        for agent_id, call_id in file.launchers.items():
            self._launchers.setdefault(agent_id, call_id)
        for bill in file.logged_bills:
            self._sources.setdefault(bill.invocation.session, source.given)
        for call in file.calls:
            self._sources.setdefault(call.invocation.session, source.given)
            self._calls.add(call)
        if with_requests := [call for call in file.calls if call.has_request]:
            self._with_requests.append((source, with_requests))
        if file.calls:
            self._note_how_it_begins(file.calls[0], source.path)
        return file

    def _note_how_it_begins(self, first: Call, path: str) -> None:
        if first.request_ref and not first.has_request:
            # A fork's file has the answers of the session that it left, but not their requests.
            self._calls.forks.add(first.invocation.session)
        if subagent := first.invocation.agent_id:
            about = _read_json(os.path.splitext(path.removesuffix(".gz"))[0] + ".meta.json")
            if call_id := text_of(fields_of(about).get("toolUseId")):
                self._launchers[subagent] = call_id
            if agent_type := text_of(fields_of(about).get("agentType")):
                self._agent_types[subagent] = agent_type

    def invocations(self) -> Iterator[PlacedInvocation]:
        """Each subagent's comes after the one that started it. They can be asked for only once."""
        self._rebuild_requests()
        calls = sorted(self._calls, key=lambda call: call.record.start_ns)
        calls += list(
            unseen_calls(calls, self._saved_totals, self._logged_bills, self._calls.forks, self._prices)
        )
        # Two files may each have a part of one invocation.
        by_key: dict[str, list[Call]] = defaultdict(list)
        for call in calls:
            by_key[call.invocation.key].append(call)
        # Each call is let go once it has been given, so that what is made of it can use its memory.
        self._calls, self._with_requests = DistinctCalls(), []
        return self._placed(deque(sorted(by_key.values(), key=lambda own: _order_of(own[0].invocation))))

    def _rebuild_requests(self) -> None:
        requests = sum(len(calls) for _, calls in self._with_requests)
        wants_all = requests <= MOST_REQUESTS_ALWAYS_REBUILT or names.SYSTEM_INSTRUCTIONS in self._content
        for source, calls in self._with_requests:
            if wants_all or has_unexplained_miss(calls):
                self._assessor.assess_by_requests(calls, source.read_again())

    def _placed(self, invocations: deque[list[Call]]) -> Iterator[PlacedInvocation]:
        """A subagent goes below the tool call that started it, or else below its session's latest prompt."""
        wanted = set(self._launchers.values())
        launchers: dict[str | None, tuple[str, str]] = {}
        latest_prompts: dict[str, tuple[str, str]] = {}
        while invocations:
            calls = invocations.popleft()
            invocation = calls[0].invocation
            session, agent_id, above = invocation.session, invocation.agent_id, None
            if agent_id:
                above = launchers.get(self._launchers.get(agent_id)) or latest_prompts.get(session)
            trace_id, parent_id = above or (id_from(invocation.key, 16), None)
            agent_type = agent_id and self._agent_types.get(agent_id, "subagent")
            span_id = id_from(invocation.key, 8)
            placed = PlacedInvocation(
                self._sources[session], invocation, agent_type, calls, trace_id, span_id, parent_id
            )
            if agent_id is None:
                latest_prompts[session] = trace_id, span_id
            for number, call in enumerate(calls):
                for place, tool in enumerate(call.tools, 1):
                    if tool.request.call_id in wanted:
                        launchers[tool.request.call_id] = trace_id, placed.span_id_of(number, place)
            yield placed


def _order_of(invocation: Invocation) -> tuple[int, bool]:
    return invocation.start_ns, invocation.agent_id is not None


def _time_of(path: str) -> int:
    """When a file was last written. A pipe is being written now."""
    return os.stat(path).st_mtime_ns if os.path.isfile(path) else time.time_ns()


def _read_json(path: str) -> object:
    """None if there is no such file, or if it is damaged."""
    with contextlib.suppress(OSError, ValueError, RecursionError), open(path, "rb") as file:
        return json.load(file)
    return None
