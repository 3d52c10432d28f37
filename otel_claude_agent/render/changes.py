"""A comparison of two runs in words and rows. Every cell is safe to print."""

from collections import defaultdict
from collections.abc import Callable
from itertools import islice
from typing import TypeVar

from otel_claude_agent.analysis.comparison import MEASURES, Change, Comparison, cells_of, whole
from otel_claude_agent.analysis.drivers import Driver, Place, Reason
from otel_claude_agent.core.wording import NOTHING, at_least, dollars, money, part_name, percent, visible
from otel_claude_agent.render.on_call import place_name
from otel_claude_agent.render.table import Table

WORTH_NAMING = 0.25
"""A second place, or a second reason, is put into words if it is at least this share of the first."""

_DEFINITIONS = "tool_definitions"
_DRIVERS, _ROWS = 6, 15
_FIGURES = ("Base", "New", "Change", "%")

_Changed = TypeVar("_Changed", Place, Driver)


def explanation(comparison: Comparison) -> list[str]:
    """Where the cost changed most, and why, in one or two sentences. Empty if it did not change."""
    places = list(islice((place for place in comparison.cost.places if place.drivers()), 2))
    doubt = "" if comparison.changes["costUsd"].is_complete else ", as far as the costs are known"
    return [f"{_sentence(place)}{doubt}." for place in _worth_naming(places)]


def _sentence(place: Place) -> str:
    drivers = _worth_naming(place.drivers())
    reasons = (f"{_signed(each.change_usd, money).lstrip('+')} from {reason_of(each)}" for each in drivers)
    change = _signed(place.change_usd, money) + (" for the same length of time" if place.growth != 1 else "")
    # Other reasons may have pulled the other way.
    is_part = round(abs(drivers[0].change_usd), 2) <= round(abs(place.change_usd), 2)
    link = "of which" if is_part else "driven by"
    return f"{place_name(place.where) or 'All calls'}: {change}, {link} {' and '.join(reasons)}"


def _worth_naming(ranked: list[_Changed]) -> list[_Changed]:
    return [each for each in ranked[:2] if abs(each.change_usd) >= abs(ranked[0].change_usd) * WORTH_NAMING]


def reason_of(driver: Driver) -> str:
    place, is_rise = driver.place, driver.change_usd > 0
    if place is None:
        return f"a {'longer' if is_rise else 'shorter'} period"
    base, new = place.base, place.new
    more = "more" if is_rise else "less"
    match driver.reason:
        case Reason.CALLS:
            expected = f"{base.calls * place.growth:,.1f}".removesuffix(".0")
            return f"{'more' if is_rise else 'fewer'} calls ({expected} → {new.calls:,})"
        case Reason.INPUT:
            return f"{more} input ({_for_each_call(place, base.tokens_in, new.tokens_in)})"
        case Reason.OUTPUT:
            return f"{more} output ({_for_each_call(place, base.tokens_out, new.tokens_out)})"
        case Reason.CACHE:
            before, after = (percent(each.cache_read_tokens / (each.tokens_in or 1)) for each in (base, new))
            return f"a {'worse' if is_rise else 'better'} cache ({before} → {after} read)"
    shift = place.model_shift()
    if shift:
        return f"{visible(shift[0])} in place of {visible(shift[1])}"
    return f"a {'higher' if is_rise else 'lower'} price for each token"


def _for_each_call(place: Place, base_tokens: int, new_tokens: int) -> str:
    return f"{base_tokens / place.base.calls:,.0f} → {new_tokens / place.new.calls:,.0f} tokens a call"


def _signed(usd: float, written: Callable[[float], str] = dollars) -> str:
    return ("-" if usd < 0 else "+") + written(abs(usd))


def comparison_tables(comparison: Comparison) -> list[Table]:
    tools = [(visible(name), *cells_of(change, whole)) for name, change in comparison.ranked_tools()]
    tables = (
        Table(("Why the cost changed", "Change"), _driver_rows(comparison.cost.drivers)),
        *(
            Table((f"By {visible(','.join(keys))}", *_FIGURES), _cost_rows(changes))
            for keys, changes in comparison.by.items()
        ),
        Table(("", *_FIGURES), _measure_rows(comparison)),
        Table(("What moved the cost", *_FIGURES), _moved_parts(comparison)),
        Table(("Calls per tool", *_FIGURES), tools),
    )
    return [table for table in tables if table.rows]


def _driver_rows(drivers: list[Driver]) -> list[tuple[str, str]]:
    """None for a single driver, of which the sentence has said all."""
    of_places = [driver for driver in drivers if driver.place]
    rows = [_driver_row(driver) for driver in of_places[:_DRIVERS]]
    rest = of_places[_DRIVERS:]
    if rest:
        rows.append((f"{len(rest):,} more", _signed(sum(each.change_usd for each in rest))))
    rows += [_driver_row(driver) for driver in drivers if driver.place is None]
    return rows if len(drivers) > 1 else []


def _driver_row(driver: Driver) -> tuple[str, str]:
    where = driver.place and place_name(driver.place.where)
    return f"{where}: {reason_of(driver)}" if where else reason_of(driver), _signed(driver.change_usd)


def _measure_rows(comparison: Comparison) -> list[list[str]]:
    rows = {
        key: [label, *cells_of(comparison.changes[key], written)]
        for key, (label, written) in MEASURES.items()
    }
    for column, run in enumerate((comparison.base, comparison.new), 1):
        for key, row in rows.items():
            row[column] = at_least(row[column], run.gap_in(key) and row[column] != NOTHING)
    rows["cacheHitRate"][3] = rows["cacheHitRate"][3].replace("%", " pts")
    return list(rows.values())


def _moved_parts(comparison: Comparison) -> list[tuple[str, ...]]:
    """The definitions of all tools share one row."""
    by_name: dict[str, list[Change]] = defaultdict(list)
    for (kind, name), change in comparison.ranked_parts():
        by_name[part_name(kind, None if kind == _DEFINITIONS else name)].append(change)
    totals = [(name, Change.total(changes)) for name, changes in by_name.items()]
    moved = [(name, change) for name, change in totals if change.absolute]
    return _dollar_rows(sorted(moved, key=lambda row: -abs(row[1].absolute or 0)))


def _cost_rows(changes: dict[tuple[str, ...], Change]) -> list[tuple[str, ...]]:
    return _dollar_rows([(visible(", ".join(values)), change) for values, change in changes.items()])


def _dollar_rows(changes: list[tuple[str, Change]]) -> list[tuple[str, ...]]:
    shown, rest = changes[:_ROWS], [change for _, change in changes[_ROWS:]]
    if rest:
        shown.append((f"{len(rest):,} more", Change.total(rest)))
    return [(name, *cells_of(change, dollars)) for name, change in shown]
