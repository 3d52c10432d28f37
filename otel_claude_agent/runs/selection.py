"""The part of a run that `--since`, `--until`, `--last`, `--conversation` and `--where` choose."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import NamedTuple

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.wording import counted, file_name, listed, local_time, visible
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.grouping import tag_value, value_of
from otel_claude_agent.runs.run import RecordedGap, Run
from otel_claude_agent.runs.traces import Node, Trace
from otel_claude_agent.spans import names

_AGO = re.compile(r"(\d{1,6})([smhdw])", re.ASCII)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

TimeBound = str | date | None
"""A date, a time or an age, as a user gives it."""


class Condition(NamedTuple):
    """One `--where KEY=VALUE`."""

    key: str
    value: str

    @classmethod
    def of(cls, text: str) -> Condition:
        key, equals, value = text.partition("=")
        if not key or not equals:
            raise InputError(f"--where takes KEY=VALUE, as in customer=acme, not {visible(text)!r}")
        return cls(key, value)


class Selection(NamedTuple):
    """The filters of a command. A step is chosen if it passes all of them."""

    since_ns: int | None = None
    until_ns: int | None = None
    last: bool = False
    conversation: str | None = None
    where: tuple[Condition, ...] = ()

    @classmethod
    def of(
        cls,
        since: TimeBound,
        until: TimeBound,
        last: bool,
        conversation: str | None,
        where: Iterable[Condition] = (),
    ) -> Selection:
        since_ns = None if since is None else time_ns_of("since", str(since))
        until_ns = None if until is None else time_ns_of("until", str(until), timedelta(days=1))
        if since_ns is not None and until_ns is not None and since_ns >= until_ns:
            raise InputError("--since must be earlier than --until")
        return cls(since_ns, until_ns, last, conversation, tuple(where))

    @property
    def keys(self) -> list[str]:
        return [condition.key for condition in self.where]

    @property
    def needs_conversations(self) -> bool:
        return self.conversation is not None or "conversation" in self.keys

    def is_sure_to_choose_all(self, run: Run) -> bool:
        """Whether it leaves out no step, as far as a quick look tells."""
        if self == EVERYTHING:
            return True
        if self.where or self.conversation is not None:
            return False
        if self.last and len({node.run_id for node in run.nodes()}) > 1:
            return False
        return all(self.covers(node.start_ns) for node in run.nodes())

    def covers(self, start_ns: int) -> bool:
        return (self.since_ns is None or self.since_ns <= start_ns) and (
            self.until_ns is None or start_ns < self.until_ns
        )


EVERYTHING = Selection()


def time_ns_of(option: str, text: str, into_the_day: timedelta = timedelta()) -> int:
    """The time that an option names. With no zone it is local. A date alone stands for `into_the_day`."""
    text = text.strip()
    ago = _AGO.fullmatch(text)
    if ago:
        return time.time_ns() - int(ago[1]) * _SECONDS[ago[2]] * 10**9
    try:
        moment = datetime.fromisoformat(text)
        if len(text) <= len("2027-01-31"):
            moment += into_the_day
        return round(moment.timestamp() * 10**6) * 1000
    except (ValueError, OverflowError, OSError):
        raise InputError(
            f"--{option} takes a date (2027-01-31), a time (2027-01-31T14:30) or an age (90m, 12h, 7d), "
            f"not {visible(text)!r}"
        ) from None


def select(run: Run, selection: Selection) -> Run:
    """The chosen steps of a run, with the agents and spans around them. Conversations must be named first."""
    if selection == EVERYTHING:
        return run
    warnings = list(run.warnings)
    nodes = _chosen_nodes(run, selection, warnings)
    if run.traces and not nodes:
        raise InputError(f"no step is left by the filters: {_what_there_is(run, selection)}")
    chosen = set(nodes)
    traces = [kept for trace in run.traces if (kept := _chosen_of(trace, chosen))]
    gaps = run.gaps
    if selection.last:
        # A process may have seen no call while its forks, or another tracer, saved some for the same run.
        with_calls = {node.run_id for node in run.nodes() if node.operation}
        gaps = gaps + [each for each in run.runs_with_no_call if each.run_id not in with_calls]
    gaps = list(_gaps_within(gaps, traces, selection))
    return replace(run, traces=traces, gaps=gaps, warnings=warnings, chosen=nodes)


def _chosen_nodes(run: Run, selection: Selection, warnings: list[str]) -> list[Node]:
    candidates = _matching(run, selection.where) if selection.where else run.nodes()
    nodes = [node for node in candidates if selection.covers(node.start_ns)]
    if selection.last:
        newest = _newest_runs(run, warnings)
        nodes = [node for node in nodes if node.run_id == newest[node.source]]
    if selection.conversation is not None:
        known = {node.conversation for node in run.nodes() if node.conversation}
        conversation = _find_conversation(selection.conversation, known)
        nodes = [node for node in nodes if node.conversation == conversation]
    return nodes


def _matching(run: Run, where: Collection[Condition]) -> Iterator[Node]:
    """The model calls that meet the conditions, and the steps that go with them.

    A tool call has its own labels and attributes, and otherwise the values of the model call before it.
    An agent or another span is chosen only if all the calls of its trace are.
    """
    for trace in run.traces:
        matches = {
            node: all(value_beside(node, call, key) == value for key, value in where)
            for node, call in calls_and_tools(trace)
        }
        if not matches:
            yield from (node for node in trace.nodes if _has_tags(node, where))
            continue
        is_whole = all(is_match for node, is_match in matches.items() if node.call)
        yield from (node for node in trace.nodes if matches.get(node, is_whole))


def calls_and_tools(trace: Trace) -> Iterator[tuple[Node, CallRow]]:
    """Each model call with its row, and each tool call with that of the call before. Empty with no call."""
    latest = next((node.call for node in trace.nodes if node.call), None)
    for node in trace.nodes:
        latest = node.call or latest
        if latest and node.operation in (names.CHAT, names.EXECUTE_TOOL):
            yield node, latest


def value_beside(node: Node, call: CallRow, key: str) -> str:
    """A step's own value for a key, or else that of the call that it goes with."""
    return tag_value(node.tags, key) or value_of(call, key)


def _has_tags(node: Node, where: Collection[Condition]) -> bool:
    return all(tag_value(node.tags, key) == value for key, value in where)


def _newest_runs(run: Run, warnings: list[str]) -> dict[str, str | None]:
    """The id of the run that started last in each file or folder."""
    by_source: dict[str, list[Node]] = defaultdict(list)
    for node in run.nodes():
        by_source[node.source].append(node)
    newest = {}
    for source, nodes in by_source.items():
        starts: dict[str | None, int] = {}
        for node in [node for node in nodes if node.operation or node.is_repeat] or nodes:
            starts[node.run_id] = min(node.start_ns, starts.get(node.run_id, node.start_ns))
        if starts.keys() == {None}:
            warnings.append(f"the spans of {file_name(source)} name no run, so --last takes them all")
        newest[source] = max(starts, key=starts.__getitem__)
    return newest


def _find_conversation(wanted: str, known: Collection[str]) -> str:
    """By its whole name, or by a start that no other has. `trace:` and `span:` may be left out."""
    if wanted in known:
        return wanted
    starts = tuple(prefix + wanted.removesuffix("…") for prefix in ("", "trace:", "span:"))
    found = [name for name in known if name.startswith(starts)]
    if len(found) == 1:
        return found[0]
    problem = f"{counted(len(found), 'conversation')} start with" if found else "no conversation is named"
    raise InputError(f"{problem} {visible(wanted)!r}: otel-claude report --by conversation lists them")


def _what_there_is(run: Run, selection: Selection) -> str:
    """A hint for a user whose filters chose nothing."""
    for key, value in selection.where:
        values = sorted({value_of(call, key) for call in run.calls})
        if values and value not in values:
            return f"the values of {visible(key)} are {listed([visible(each) for each in values])}"
    starts = [node.start_ns for node in run.nodes()]
    return f"the steps are from {local_time(min(starts))} to {local_time(max(starts))}"


def _chosen_of(trace: Trace, chosen: set[Node]) -> Trace | None:
    if chosen.isdisjoint(trace.nodes):
        return None
    around = trace.leading_to(chosen.__contains__)

    def is_left_out(node: Node) -> bool:
        is_call = node.operation in (names.CHAT, names.EXECUTE_TOOL)
        return node not in chosen and (is_call or node not in around)

    kept = trace.without(is_left_out)
    if kept and kept is not trace:
        kept.add_up_agents()
    return kept


def _gaps_within(gaps: list[RecordedGap], traces: list[Trace], selection: Selection) -> Iterator[RecordedGap]:
    """A gap counts against all of its run. A run that lost every step is placed by the gap's time."""
    run_ids = {node.run_id for trace in traces for node in trace.nodes}
    earliest_ns = min((trace.start_ns for trace in traces), default=0) if selection.last else 0
    for gap in gaps:
        is_in_time = gap.time_ns is None or (gap.time_ns >= earliest_ns and selection.covers(gap.time_ns))
        if is_in_time or gap.run_id in run_ids:
            yield gap
