"""The page's charts of cost and tokens over the course of a run."""

import itertools
from collections.abc import Callable
from html import escape
from operator import attrgetter

from otel_claude_agent.views.node import Node
from otel_claude_agent.views.spend import Spend
from otel_claude_agent.views.wording import dollars, joined

_COLUMNS = 60

Series = dict[str, tuple[str, Callable[[Spend], float]]]
"""By CSS class, from the bottom of a column up: the label, and the amount."""

_COST: Series = {
    "chat": ("needed", lambda spend: spend.cost_usd - spend.lost_usd),
    "lost": ("lost to cache misses", attrgetter("lost_usd")),
}
_TOKENS: Series = {
    "execute_tool": ("cache read", attrgetter("cache_read_tokens")),
    "lost": ("cache write", attrgetter("cache_write_tokens")),
    "other": (
        "fresh input",
        lambda spend: spend.tokens_in - spend.cache_read_tokens - spend.cache_write_tokens,
    ),
    "invoke_agent": ("output", attrgetter("tokens_out")),
}


def time_charts(chats: list[Node]) -> str:
    """A column for each call in order of time, or for each batch of calls when there are many."""
    spends = [chat.spend for chat in sorted(chats, key=attrgetter("start_ns")) if chat.spend]
    batch = max(-(-len(spends) // _COLUMNS), 1)
    columns = [Spend.total(spends[first : first + batch]) for first in range(0, len(spends), batch)]
    unit = "per call" if batch == 1 else f"per {batch:,} calls"
    charts = _chart(f"Cost {unit}", columns, _COST, dollars) + _chart(
        f"Tokens {unit}", columns, _TOKENS, "{:,}".format
    )
    return charts and f'<div class="charts">{charts}</div>'


def _chart(title: str, columns: list[Spend], series: Series, written: Callable[[float], str]) -> str:
    stacks = [{hue: max(amount(spend), 0) for hue, (_, amount) in series.items()} for spend in columns]
    tallest = max((sum(stack.values()) for stack in stacks), default=0)
    if not tallest:
        return ""
    ends = list(itertools.accumulate(spend.calls for spend in columns))
    drawn = []
    for stack, spend, last in zip(stacks, columns, ends, strict=True):
        calls = f"call {last:,}" if spend.calls == 1 else f"calls {last - spend.calls + 1:,} to {last:,}"
        amounts = (f"{series[hue][0]} {written(amount)}" for hue, amount in stack.items() if amount)
        pieces = (
            f'<i class="{hue}" style="height:{amount / tallest:.2%}"></i>' for hue, amount in stack.items()
        )
        drawn.append(f'<div title="{escape(joined((calls, *amounts)))}">{"".join(pieces)}</div>')
    legend = "".join(f'<span><i class="{hue}"></i>{label}</span>' for hue, (label, _) in series.items())
    return (
        f'<figure><figcaption>{title}</figcaption><p class="legend">{legend}</p>'
        f'<p class="axis">{escape(written(tallest))}</p>'
        f'<div class="columns" role="img" aria-label="{title}">{"".join(drawn)}</div>'
        f'<p class="axis">Calls 1 to {ends[-1]:,}, in order of time</p></figure>'
    )
