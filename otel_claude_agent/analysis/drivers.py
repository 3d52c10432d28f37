"""Why did the bill rise? Splits a change in cost by where it happened, and by its reason.

A bill is the number of calls, times their tokens, times the price of a token, times what the cache makes of
that price. The reasons change one of those after the other, so they add up to the whole change.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.runs.grouping import NO_VALUE, grouped, telling_keys, value_of
from otel_claude_agent.runs.summary import DOLLAR_DIGITS

STANDS_OUT = 0.1
"""A value explains a change if its part of the change is this much greater than its part of the old bill."""
RENAMED = 0.25
"""A key is of no use if this much cost left some values and came to others, as with a version or a line."""
MODEL_SHIFT = 0.01
"""A model took the place of another if its share of the tokens grew by this much."""

_MOST_KEYS = 2
"""Two say who and where, as in "acme on /rag". A third would split the change too finely to read."""


class Reason(StrEnum):
    """What changed."""

    CALLS = "calls"
    MODEL = "model"
    """The price of a token: another model, or the same one in a batch, in fast mode or at other rates."""
    INPUT = "input"
    CACHE = "cache"
    OUTPUT = "output"


@dataclass(slots=True)
class Traffic:
    """The priced calls of one place in one run or period."""

    calls: int = 0
    tokens_in: int = 0
    cache_read_tokens: int = 0
    tokens_out: int = 0
    cost_usd: float = 0.0
    output_usd: float = 0.0
    uncached_input_usd: float = 0.0
    """What the input would have cost with no cache."""
    tokens_by_model: dict[str, int] = field(default_factory=lambda: defaultdict(int))

    @classmethod
    def of(cls, calls: Iterable[CallRow]) -> Traffic:
        traffic = cls()
        for call in calls:
            tokens_in, tokens_out = call.usage.input_tokens, call.tokens_out
            input_rate, output_rate = _rates_of(call)
            traffic.calls += not call.is_remainder
            traffic.tokens_in += tokens_in
            traffic.cache_read_tokens += call.usage.cache_read_tokens
            traffic.tokens_out += tokens_out
            traffic.cost_usd += call.cost_usd
            traffic.output_usd += tokens_out * output_rate
            traffic.uncached_input_usd += tokens_in * input_rate
            traffic.tokens_by_model[call.model] += tokens_in + tokens_out
        return traffic

    @property
    def input_usd(self) -> float:
        return self.cost_usd - self.output_usd

    def share_of(self, model: str) -> float:
        return _ratio(self.tokens_by_model.get(model, 0), self.tokens_in + self.tokens_out)


class Place(NamedTuple):
    """The calls that have some values, such as one customer's on one route, before and after."""

    where: dict[str, str]
    base: Traffic
    new: Traffic
    growth: float = 1.0
    """How many times as long the new period is as the old one."""

    @property
    def change_usd(self) -> float:
        """What is left of the change once the lengths of the periods are allowed for."""
        return self.new.cost_usd - self.base.cost_usd * self.growth

    def drivers(self) -> list[Driver]:
        """The greatest first. They add up to `change_usd`."""
        reasons = dict(_reasons(self.base, self.new))
        reasons[Reason.CALLS] -= self.base.cost_usd * (self.growth - 1)
        drivers = [Driver(self, reason, round(usd, DOLLAR_DIGITS)) for reason, usd in reasons.items()]
        return sorted((each for each in drivers if each.change_usd), key=lambda each: -abs(each.change_usd))

    def model_shift(self) -> tuple[str, str] | None:
        """The model that gained most of the tokens, and the one that lost most."""
        models = sorted({*self.base.tokens_by_model, *self.new.tokens_by_model})
        gains = {model: self.new.share_of(model) - self.base.share_of(model) for model in models}
        gainer, loser = max(gains, key=gains.__getitem__), min(gains, key=gains.__getitem__)
        return (gainer, loser) if gains[gainer] >= MODEL_SHIFT else None


class Driver(NamedTuple):
    """What one reason added to the cost in one place."""

    place: Place | None
    """None for the calls that a longer or shorter period adds or takes away everywhere."""
    reason: Reason
    change_usd: float

    def as_json(self) -> dict[str, object]:
        return {
            "where": self.place.where if self.place else {},
            "reason": self.reason,
            "changeUsd": self.change_usd,
        }


class CostChange:
    """The places and the drivers of a change in cost, the greatest first. Unpriced calls are in neither."""

    def __init__(
        self, base: Iterable[CallRow], new: Iterable[CallRow], keys: Sequence[str] = (), growth: float = 1.0
    ) -> None:
        """With no `keys`, it finds those that explain most. `growth` is how much longer the new period is."""
        base, new = [call for call in base if call.is_priced], [call for call in new if call.is_priced]
        self.keys = list(keys) or _keys_that_explain(base, new, growth)
        before, after = grouped(base, self.keys), grouped(new, self.keys)
        self.places = [
            Place(
                dict(zip(self.keys, values, strict=True)),
                Traffic.of(before.get(values, ())),
                Traffic.of(after.get(values, ())),
                growth,
            )
            for values in before | after
        ]
        self.places.sort(key=lambda place: -abs(place.change_usd))
        self.drivers = [driver for place in self.places for driver in place.drivers()]
        self.drivers.sort(key=lambda driver: -abs(driver.change_usd))
        length_usd = round(sum(call.cost_usd for call in base) * (growth - 1), DOLLAR_DIGITS)
        if length_usd:
            # It explains nothing, and so comes last, however large it is.
            self.drivers.append(Driver(None, Reason.CALLS, length_usd))


def _rates_of(call: CallRow) -> tuple[float, float]:
    """What it paid for a fresh input token and for an output token. If that is not known, all cost alike."""
    factor = call.price_factor
    if factor:
        return call.rates.input * factor, call.rates.output * factor
    rate = _ratio(call.cost_usd, call.usage.input_tokens + call.tokens_out)
    return rate, rate


def _reasons(base: Traffic, new: Traffic) -> Iterator[tuple[Reason, float]]:
    change_usd = new.cost_usd - base.cost_usd
    if not (base.calls and new.calls):
        yield Reason.CALLS, change_usd
        return
    more_calls = new.calls / base.calls
    # Where there were no tokens before, there is no old price, and the new one has to do.
    of_input, of_output = base if base.tokens_in else new, base if base.tokens_out else new
    uncached_rate = _ratio(of_input.uncached_input_usd, of_input.tokens_in)
    input_rate = _ratio(of_input.input_usd, of_input.tokens_in)
    output_rate = _ratio(of_output.output_usd, of_output.tokens_out)
    input_rate_with_new_cache = uncached_rate * _ratio(new.input_usd, new.uncached_input_usd)
    reasons = {
        Reason.CALLS: base.cost_usd * (more_calls - 1),
        Reason.INPUT: (new.tokens_in - base.tokens_in * more_calls) * input_rate,
        Reason.OUTPUT: (new.tokens_out - base.tokens_out * more_calls) * output_rate,
        Reason.CACHE: new.tokens_in * (input_rate_with_new_cache - input_rate),
    }
    yield from reasons.items()
    yield Reason.MODEL, change_usd - sum(reasons.values())


def _keys_that_explain(base: list[CallRow], new: list[CallRow], growth: float) -> list[str]:
    """The key with the value that stands out most, and then the one that does among that value's calls."""
    candidates = telling_keys([*base, *new])
    chosen: list[str] = []
    while len(chosen) < _MOST_KEYS:
        found = {key: _standing_out(base, new, key, growth) for key in candidates if key not in chosen}
        key = max(found, key=lambda key: found[key][0], default=None)
        if key is None or found[key][0] < STANDS_OUT:
            break
        chosen.append(key)
        value = found[key][1]
        base, new = ([call for call in calls if value_of(call, key) == value] for calls in (base, new))
    return [key for key in candidates if key in chosen]


def _standing_out(base: list[CallRow], new: list[CallRow], key: str, growth: float) -> tuple[float, str]:
    """How far a value's share of the change is above its share of the old bill at most, and that value."""
    before, after = _cost_by_value(base, key, growth), _cost_by_value(new, key, 1.0)
    before_usd, after_usd = sum(before.values()), sum(after.values())
    change_usd = round(after_usd - before_usd, DOLLAR_DIGITS)
    gone_usd = sum(usd for value, usd in before.items() if value not in after)
    come_usd = sum(usd for value, usd in after.items() if value not in before)
    least_usd = min(abs(change_usd), before_usd, after_usd)
    if not least_usd or min(gone_usd, come_usd) > least_usd * RENAMED:
        return 0.0, NO_VALUE
    leads = []
    for value in (before | after).keys() - {NO_VALUE}:
        share_of_change = (after.get(value, 0.0) - before.get(value, 0.0)) / change_usd
        leads.append((round(share_of_change - before.get(value, 0.0) / before_usd, 6), value))
    return max(leads, default=(0.0, NO_VALUE))


def _cost_by_value(calls: list[CallRow], key: str, factor: float) -> dict[str, float]:
    groups = grouped(calls, [key])
    return {value: factor * sum(call.cost_usd for call in rows) for (value,), rows in groups.items()}


def _ratio(amount: float, whole: float) -> float:
    return amount / whole if whole else 0.0
