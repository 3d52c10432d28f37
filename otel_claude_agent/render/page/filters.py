"""What each step can be filtered by, and the addresses that set a filter. scripts/filter.js applies it.

A facet is a key with a value, such as `tool` and `search`. A step passes a filter if it has all of its
facets. The keys of `--by` and `--where` begin with `where.`, so that a label may have any name.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import urlencode

from otel_claude_agent.analysis.parts import PartKey
from otel_claude_agent.core.wording import part_name, visible
from otel_claude_agent.render.page.palette import folded
from otel_claude_agent.render.page.stores import Store
from otel_claude_agent.runs.building import name_of_agent
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.grouping import NO_VALUE, tag_value
from otel_claude_agent.runs.selection import calls_and_tools, value_beside
from otel_claude_agent.runs.traces import Node, Trace
from otel_claude_agent.spans import names

Facet = tuple[str, str]
_WHERE = "where."


def list_address(*facets: Facet, **options: str) -> str:
    """The address of the steps that have these facets. `options` are such as `order` and `since`."""
    pairs = [(whole_text(key), whole_text(value)) for key, value in (*facets, *options.items())]
    return f"#steps&{urlencode(pairs)}" if pairs else "#steps"


def step_address(number: int | None, **options: str) -> str | None:
    return "#" + urlencode({"step": number, **options}) if number else None


def where_facets(where: Mapping[str, str]) -> list[Facet]:
    return [(_WHERE + key, value) for key, value in where.items()]


def error_facet(error: str, code: str | None) -> Facet:
    return "error", f"{error} ({code})" if code else error


def failure_facet(node: Node) -> Facet:
    return "failure", f"{node.name or node.title}: {node.error}"


def miss_facet(cause: str, location: str | None) -> Facet:
    return "miss", f"{cause} at {location}" if location else cause


def part_facet(part: PartKey) -> Facet:
    return "part", part_name(*folded(part))


class Facets:
    """Gives each step the index of its set of facets. Most steps share theirs with many others."""

    def __init__(self, keys: Sequence[str]) -> None:
        """`keys` are those of `--where` by which the page is to filter."""
        self._keys = list(dict.fromkeys(keys))
        self._where_keys = [_WHERE + key for key in self._keys]
        self._facets = Store[Facet]()
        self.sets = Store[tuple[int, ...]]()

    def values(self) -> list[Facet]:
        return [(whole_text(key), whole_text(value)) for key, value in self._facets.values()]

    def of_trace(self, trace: Trace, parts: Mapping[CallRow, Iterable[PartKey]]) -> Iterator[int]:
        """For each node. `parts` are those of the bill that a call's prompt had."""
        of_calls = {node: self._shared_facets(node, call) for node, call in calls_and_tools(trace)}
        of_chats = [facets for node, facets in of_calls.items() if node.call]
        # An agent or another span has what all the calls of its trace have.
        common = [
            facet for first in of_chats[:1] for facet in first if all(facet in each for each in of_chats)
        ]
        for node in trace.nodes:
            facets = of_calls.get(node, common) if of_chats else self._tag_facets(node)
            own = _own_facets(node, parts.get(node.call, ()) if node.call else ())
            yield self.sets.add(tuple(map(self._facets.add, (*facets, *own))))

    def _shared_facets(self, node: Node, call: CallRow) -> list[Facet]:
        """As with `--where`, a tool call goes with the model call before it."""
        values = [value_beside(node, call, key) for key in self._keys]
        return [*zip(self._where_keys, values, strict=True), ("model", call.model)]

    def _tag_facets(self, node: Node) -> list[Facet]:
        values = [tag_value(node.tags, key) or NO_VALUE for key in self._keys]
        return [facet for facet in zip(self._where_keys, values, strict=True) if facet[1] != NO_VALUE]


def _own_facets(node: Node, parts: Iterable[PartKey]) -> Iterator[Facet]:
    if node.operation:
        yield "agent", name_of_agent(node if node.operation == names.INVOKE_AGENT else node.agent)
    if node.operation == names.EXECUTE_TOOL:
        yield "tool", node.name
    if node.call:
        yield from _facets_of_call(node.call)
        yield from dict.fromkeys(map(part_facet, parts))
    elif node.error:
        yield failure_facet(node)


def _facets_of_call(call: CallRow) -> Iterator[Facet]:
    if call.stop_reason:
        yield "stop", call.stop_reason
    if call.error:
        yield error_facet(call.error, call.error_code)
    for retry in call.retries:
        yield error_facet(retry.type, retry.error_code)
    if call.cache_fault:
        yield miss_facet(call.cache_fault.cause, call.cache_fault.location)
    if call.tokens_out > call.usage.thinking_tokens:
        yield _OUTPUT
    if call.usage.thinking_tokens:
        yield _THINKING


_OUTPUT, _THINKING = part_facet(("output", None)), part_facet(("thinking", None))


def whole_text(text: str) -> str:
    """With escapes for what an address cannot hold or a page would hide, and never cut."""
    return visible(text, sys.maxsize - 1)
