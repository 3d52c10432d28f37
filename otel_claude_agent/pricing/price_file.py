"""The user's own rates: a JSON object that maps each model to its dollars per million tokens."""

import json
import math
from pathlib import Path
from typing import Any

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.pricing.rates import (
    MILLION,
    WEB_SEARCH_USD,
    WRITE_1H_FACTOR,
    WRITE_FACTOR,
    RateCard,
    TokenRates,
)

MAX_FILE_BYTES = 1_000_000
_REQUIRED = ("input", "output", "cache_read")
_OPTIONAL = ("cache_write", "cache_write_1h")


def read_price_file(path: str) -> dict[str, RateCard]:
    """Each model's card, under its id in lower case."""
    try:
        with Path(path).expanduser().open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise InputError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
        models = json.loads(raw, object_pairs_hook=_without_repeats, parse_int=float)
        if not isinstance(models, dict):
            raise InputError("it must be a JSON object that maps each model to its rates")
        return {model: _card(repr(model), entry) for model, entry in models.items()}
    except OSError as error:
        raise InputError(f"price file {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"price file {path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"price file {path}: not valid JSON: {error}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for spelling, value in pairs:
        if (key := spelling.strip().lower()) in entries:
            raise InputError(f"{key!r} is given twice")
        entries[key] = value
    return entries


def _card(owner: str, entry: Any) -> RateCard:
    standard = _token_rates(owner, entry, also=("web_search", "long_context"))
    web_search = _number(owner, entry, "web_search", WEB_SEARCH_USD * 1000) / 1000
    if "long_context" not in entry:
        return RateCard(standard, web_search=web_search)
    owner, tier = f"long_context of {owner}", entry["long_context"]
    rates = _token_rates(owner, tier, also=("above",))
    return RateCard(standard, ((int(_number(owner, tier, "above")), rates),), web_search=web_search)


def _token_rates(owner: str, entry: Any, also: tuple[str, ...]) -> TokenRates:
    if not isinstance(entry, dict):
        raise InputError(f"{owner} must be an object with {', '.join(_REQUIRED)}")
    known = (*_REQUIRED, *_OPTIONAL, *also)
    for key in entry:
        if key not in known:
            raise InputError(f"{owner} has the unknown key {key!r}; the keys are {', '.join(known)}")
    fresh, output, read = (_number(owner, entry, key) for key in _REQUIRED)
    write = _number(owner, entry, "cache_write", fresh * WRITE_FACTOR)
    write_1h = _number(owner, entry, "cache_write_1h", fresh * WRITE_1H_FACTOR)
    return TokenRates(fresh, output, read, write, write_1h).times(1 / MILLION)


def _number(owner: str, entry: dict[str, Any], key: str, default: float | None = None) -> float:
    value = entry.get(key, default)
    if value is None:
        raise InputError(f"{owner} has no {key}")
    if not isinstance(value, float) or not 0 <= value < math.inf:
        raise InputError(f"{key} of {owner} must be a number, zero or more, not {value!r:.40}")
    return value
