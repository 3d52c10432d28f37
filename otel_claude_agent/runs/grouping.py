"""The keys of `--by` and `--where`: what to keep of each span for them, and a call's value for each."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import filterfalse
from operator import attrgetter

from otel_claude_agent.core.steps import Step
from otel_claude_agent.runs.calls import CallRow, Tags
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import Attributes

NO_VALUE = "(none)"
ROUTE = "http.route"
"""Kept of every run, as labels are, since `compare` looks at it unasked."""
TIME_KEYS = ("day", "hour")

_OF_THE_RESOURCE = "resource "
_REMEMBERED_NAMES = 10_000

Values = tuple[str, ...]
"""A call's value for each of several keys."""


def _started(pattern: str) -> Callable[[CallRow], str]:
    return lambda call: time.strftime(pattern, time.localtime(call.start_ns // 10**9))


BUILT_IN: dict[str, Callable[[CallRow], str | None]] = {
    "day": _started("%Y-%m-%d"),
    "hour": _started("%Y-%m-%dT%H:00"),
    "site": attrgetter("site"),
    "model": attrgetter("model"),
    "agent": attrgetter("agent"),
    "conversation": attrgetter("conversation"),
    "run": attrgetter("run_id"),
    "trace": attrgetter("trace_id"),
    "request_id": attrgetter("request_id"),
    "error": attrgetter("error"),
    "stop_reason": attrgetter("stop_reason"),
}


class TagReader:
    """Takes from each span its labels, its route, and the attributes that are named in `keys`."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self._keys = list(dict.fromkeys(keys))
        self._wanted = {ROUTE, *self._keys}
        self._unwanted: set[str] = set()
        """The names seen so far that are no tag. Taking them away is quicker than looking at each again."""
        self._shared: dict[tuple[tuple[str, str], ...], Tags] = {}

    def tags_of(self, step: Step) -> Tags | None:
        """Spans with the same values share one mapping."""
        attributes = step.attributes
        pairs = []
        if not self._unwanted.issuperset(attributes):
            pairs = _texts(attributes, self._tag_names(attributes))
        if self._keys and not step.resource.keys().isdisjoint(self._keys):
            pairs += [(_OF_THE_RESOURCE + key, value) for key, value in _texts(step.resource, self._keys)]
        return self._shared.setdefault(tuple(pairs), dict(pairs)) if pairs else None

    def _tag_names(self, attributes: Attributes) -> list[str]:
        found = []
        for name in sorted(filterfalse(self._unwanted.__contains__, attributes)):
            if name in self._wanted or name.startswith(names.LABEL_PREFIX):
                found.append(name)
            elif len(self._unwanted) < _REMEMBERED_NAMES:
                self._unwanted.add(name)
        return found


def _texts(attributes: Attributes, wanted: Iterable[str]) -> list[tuple[str, str]]:
    texts = []
    for name in wanted:
        value = attributes.get(name)
        if value is not None:
            texts.append((name, value if isinstance(value, str) else json.dumps(value, default=str)))
    return texts


def labels_in(tags: Tags | None) -> dict[str, str]:
    prefix = names.LABEL_PREFIX
    return {
        name.removeprefix(prefix): value for name, value in (tags or {}).items() if name.startswith(prefix)
    }


def telling_keys(calls: Iterable[CallRow]) -> list[str]:
    """The keys that may tell who or what is behind some calls: their labels, the route, and the line."""
    distinct_tags = {id(call.tags): call.tags for call in calls}.values()
    labels = {key for tags in distinct_tags for key in labels_in(tags)}
    return [*sorted(labels - {ROUTE, "site"}), ROUTE, "site"]


def tag_value(tags: Tags | None, key: str) -> str | None:
    """A label comes first, then an attribute of the span or of the nearest above, then of the resource."""
    if tags:
        for name in (names.LABEL_PREFIX + key, key, _OF_THE_RESOURCE + key):
            if name in tags:
                return tags[name]
    return None


def value_of(call: CallRow, key: str) -> str:
    """A call's value for a key: that of a tag, or else the built-in one, or else `NO_VALUE`."""
    tagged = tag_value(call.tags, key)
    if tagged is not None:
        return tagged
    return (key in BUILT_IN and BUILT_IN[key](call)) or NO_VALUE


def grouped(calls: Iterable[CallRow], keys: Sequence[str]) -> dict[Values, list[CallRow]]:
    """The calls of each combination of values that occurs, in the order in which they came."""
    groups: dict[Values, list[CallRow]] = defaultdict(list)
    for call in calls:
        groups[tuple([value_of(call, key) for key in keys])].append(call)
    return groups


def times_in(values: Values, keys: Sequence[str]) -> list[str]:
    """The values that are a day or an hour. Rows are sorted by them."""
    return [value for value, key in zip(values, keys, strict=True) if key in TIME_KEYS]
