"""The keys of `report --by`: what to keep of each span for them, and the group that a call is in."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from otel_claude_agent.core.steps import Step
from otel_claude_agent.runs.traces import Node
from otel_claude_agent.spans import names

NO_VALUE = "(none)"
_OF_THE_RESOURCE = "resource "


def agent_name(call: Node) -> str:
    if call.agent is None:
        return "(no agent)"
    return call.agent.name or ("(subagent)" if call.agent.depth else "(main agent)")


BUILT_IN: dict[str, Callable[[Node], str | None]] = {
    "day": lambda call: time.strftime("%Y-%m-%d", time.localtime(call.start_ns // 10**9)),
    "site": lambda call: call.site,
    "model": lambda call: call.name,
    "agent": agent_name,
    "conversation": lambda call: call.conversation,
    "run": lambda call: call.run_id,
}


class Grouping:
    def __init__(self, keys: Iterable[str] = ()) -> None:
        self.keys = list(dict.fromkeys(keys))
        self._attributes = [name for key in self.keys for name in (names.LABEL_PREFIX + key, key)]
        self._shared: dict[tuple[tuple[str, str], ...], dict[str, str]] = {}

    def tags_of(self, step: Step) -> dict[str, str] | None:
        """Spans with the same values share one dict."""
        tags = (*self._found(step.attributes, ""), *self._found(step.resource, _OF_THE_RESOURCE))
        return self._shared.setdefault(tags, dict(tags)) if tags else None

    def _found(self, attributes: Mapping[str, Any], mark: str) -> list[tuple[str, str]]:
        values = ((name, attributes.get(name)) for name in self._attributes)
        return [
            (mark + name, value if isinstance(value, str) else json.dumps(value, default=str))
            for name, value in values
            if value is not None
        ]


def group_of(call: Node, key: str) -> str:
    """A label comes first, then an attribute of the span or the nearest above, then of the resource."""
    if tags := call.tags:
        for name in (names.LABEL_PREFIX + key, key, _OF_THE_RESOURCE + key):
            if name in tags:
                return tags[name]
    return (key in BUILT_IN and BUILT_IN[key](call)) or NO_VALUE
