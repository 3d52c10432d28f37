"""Keeps one of each call. Forks, side questions, reports of progress and logs all hold copies."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from otel_claude_agent.importers.transcripts.calls import Call


class DistinctCalls:
    """The best copy of each call that it is given."""

    def __init__(self) -> None:
        self.forks: set[str] = set()
        """The sessions that hold calls of another."""
        self._alike: dict[Hashable, list[Call]] = {}
        """By the answer's id and input. A gateway may give that to several calls."""

    def __iter__(self) -> Iterator[Call]:
        return (call for alike in self._alike.values() for call in alike)

    def add(self, call: Call) -> None:
        usage = call.record.response.usage
        key = call.answer_id, usage and usage.input_tokens
        alike = self._alike.setdefault(key, [])
        for index, known in enumerate(alike):
            if _is_same(call, known):
                alike[index], other = (call, known) if _rank(call) > _rank(known) else (known, call)
                if other.invocation.session != alike[index].invocation.session:
                    self.forks.add(other.invocation.session)
                return
        alike.append(call)


def _is_same(one: Call, other: Call) -> bool:
    """For calls with the same id and input."""
    mine, theirs = one.invocation, other.invocation
    if mine.session == theirs.session and mine.agent_id != theirs.agent_id:
        # A side question runs as a subagent, and repeats the session's answers under new request ids.
        is_of_main_agent = mine.agent_id is None or theirs.agent_id is None
        if is_of_main_agent or one.record.end_ns == other.record.end_ns:
            return True
    if one.request_ref and other.request_ref:
        return one.request_ref == other.request_ref
    request_ids = one.record.response.request_id, other.record.response.request_id
    return None in request_ids or request_ids[0] == request_ids[1]


def _rank(call: Call) -> tuple[bool, bool, bool, int]:
    """The file that has a call's request is the one that it was made in."""
    usage = call.record.response.usage
    output_tokens = (usage.output_tokens or 0) if usage else 0
    return call.has_request, not call.is_relayed, call.invocation.agent_id is None, output_tokens
