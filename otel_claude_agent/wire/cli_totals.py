"""The CLI's own totals, set against the calls that have spans."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.wire.messages import read_usage

_OUTPUT = "output_tokens"
_LONG_WRITES = "cache_write_1h_tokens"
_INPUTS = ("fresh_tokens", "cache_read_tokens", "cache_write_tokens")
_REPORTED_AS = {
    "fresh_tokens": "inputTokens",
    "cache_read_tokens": "cacheReadInputTokens",
    "cache_write_tokens": "cacheCreationInputTokens",
    _LONG_WRITES: "cacheCreationEphemeral1hInputTokens",
    _OUTPUT: "outputTokens",
    "web_searches": "webSearchRequests",
}
_DECORATIONS = re.compile(r"^.*(?=claude-)|[-@]\d{8}.*|-v\d.*|\[.*")

Counts = Counter[str]


def as_requested(model: str) -> str:
    """The name that goes to the API: without a suffix such as `[1m]`, which is for the CLI."""
    return model.partition("[")[0]


def same_model(one: str, other: str) -> bool:
    """The totals go by the name that was asked for, and a response by the name that served it."""
    return one == other or _DECORATIONS.sub("", one) == _DECORATIONS.sub("", other)


class CliTotals:
    """What one CLI says that it was billed, less what its calls' spans account for."""

    def __init__(self, *, starts_at_zero: bool) -> None:
        self._running: Mapping[str, Any] | None = {} if starts_at_zero else None
        """As the last result gave them."""
        self._billed: defaultdict[str, Counts] = defaultdict(Counter)
        self._traced: defaultdict[str, Counts] = defaultdict(Counter)
        self._failed: list[tuple[str, Counts]] = []
        self.doubts_output = False
        """Set once a call was cut short: for that, the CLI makes an output count up."""

    def restart(self) -> None:
        self._running = {}

    def read_result(self, result: Mapping[str, Any]) -> dict[str, Counts] | None:
        """What was billed since the last result, by model; None if that cannot be known."""
        before, self._running = self._running, fields_of(result.get("modelUsage"))
        if (exact := result.get("model_usage_since_last_result")) is not None:
            return _by_model(exact)
        if before is None:
            return None
        earlier = _by_model(before)
        return {model: now - earlier.get(model, Counter()) for model, now in _by_model(self._running).items()}

    def add_billed(self, bill: Mapping[str, Counts]) -> None:
        for model, counts in bill.items():
            self._billed[as_requested(model)].update(counts)

    def add_billed_to_main_agent(self, model: str, result: Mapping[str, Any]) -> None:
        self.add_billed({model: _counts(read_usage(result.get("usage")))})

    def add_traced(self, model: str, usage: Usage, *, failed: bool) -> None:
        if failed:
            self._failed.append((model, _counts(usage)))
        else:
            self._traced[model].update(_counts(usage))

    def output_of_only_gap(self, usage: Usage) -> int | None:
        """The output count of a call, if its input shows that it is all that is unaccounted for."""
        left, known = self._left(), _counts(usage)
        is_all = all(left[field] == known[field] for field in _INPUTS)
        return left[_OUTPUT] if is_all and left[_OUTPUT] and not self.doubts_output else None

    def settle(self) -> list[tuple[str, Usage]]:
        """The usage that no span has, by model. The totals start anew."""
        # Whether the totals hold a stream that broke depends on the CLI, and on how far the stream came.
        while self._failed:
            model, counts = self._failed.pop()
            left = self._left()
            if all(counts[field] <= left[field] for field in _INPUTS):
                self._traced[model].update(counts)
                self.doubts_output = True
        unseen = list(self._unseen()) if self._left() else []
        self._billed.clear()
        self._traced.clear()
        self.doubts_output = False
        return unseen

    def _left(self) -> Counts:
        return sum(self._billed.values(), Counter[str]()) - sum(self._traced.values(), Counter[str]())

    def _unseen(self) -> Iterator[tuple[str, Usage]]:
        left = self._left()
        busiest = max(self._billed, key=lambda model: self._billed[model].total())
        for served, counts in self._traced.items():
            model = next((model for model in self._billed if same_model(model, served)), busiest)
            self._billed[model].subtract(counts)
        for model, counts in self._billed.items():
            # Capped by the total, so that a name that was matched wrongly cannot count a call twice.
            share = counts & left
            left -= share
            usage = Usage()
            for field in _REPORTED_AS:
                setattr(usage, field, share[field])
            usage.cache_write_1h_tokens = min(usage.cache_write_1h_tokens, usage.cache_write_tokens)
            if self.doubts_output:
                usage.output_tokens = None
            if usage.input_tokens or usage.output_tokens or usage.web_searches:
                yield model, usage


def _counts(usage: Usage) -> Counts:
    return Counter({field: getattr(usage, field) or 0 for field in _REPORTED_AS})


def _by_model(reported: Any) -> dict[str, Counts]:
    return {model: _reported_counts(fields_of(row)) for model, row in fields_of(reported).items()}


def _reported_counts(row: Mapping[str, Any]) -> Counts:
    return Counter(
        {field: count for field, key in _REPORTED_AS.items() if type(count := row.get(key)) is int}
    )
