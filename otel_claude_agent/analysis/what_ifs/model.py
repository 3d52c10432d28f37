"""What if a cheaper model gave the short, simple answers?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from otel_claude_agent.analysis.what_ifs.fixed_bill import FixedBill
from otel_claude_agent.analysis.what_ifs.jobs import NEARLY_ALL, Lines
from otel_claude_agent.analysis.what_ifs.what_if import Kind, Saving, WhatIf
from otel_claude_agent.cache.rules import cacheable_tokens
from otel_claude_agent.core.records import ANTHROPIC
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.core.wording import counted, money
from otel_claude_agent.pricing.price_list import newest_model
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.pricing.releases import release_of
from otel_claude_agent.runs.calls import CallRow

SHORT_ANSWER_TOKENS = 100
"""A label, a score or a few fields fit in this. Longer answers are writing, where models differ more."""

_RANKS = {"haiku": 0, "sonnet": 1, "opus": 2, "fable": 3, "mythos": 3}
_SMALLER_FAMILIES = ("haiku", "sonnet", "opus")
_CHECK = "Compare answers and token counts on a sample. The smaller model may think by default."


def model(bill: FixedBill, jobs: Lines) -> Iterator[WhatIf]:
    """The what-if is the model that saves most. It names the others."""
    simple = [job for job in jobs if _rank_of(job[0].model) and _is_simple(job)]
    savings: dict[str, Saving] = {}
    for family in _SMALLER_FAMILIES:
        calls = [call for job in simple if _rank_of(job[0].model) > _RANKS[family] for call in job]
        if calls and (cheaper := newest_model(family)):
            savings[cheaper] = _saving_on(cheaper, calls, bill)
    ranked = sorted(savings, key=lambda name: -savings[name].usd)
    by_model = {name: savings[name].usd for name in ranked if savings[name].usd >= bill.least_saving_usd}
    if not by_model:
        return
    best, *others = by_model
    saving = savings[best]
    advice = f"Ask {best} for {counted(saving.calls, 'short answer')}."
    advice += "".join(f" {name} would save {money(by_model[name])}." for name in others)
    code = f'model="{best}"'
    if any(job[0].provider != ANTHROPIC for job in simple):
        code += "  # By its id on your platform."
    yield WhatIf(Kind.MODEL, advice, code, _CHECK, saving, by_model)


def _rank_of(name: str) -> int:
    """0 for the smallest family, and for a model that is not known."""
    release = release_of(name)
    return _RANKS.get(release.family, 0) if release else 0


def _is_simple(job: Sequence[CallRow]) -> bool:
    """Its answers are short, and needed neither thinking nor a search."""
    simple = sum(
        call.tokens_out <= SHORT_ANSWER_TOKENS and not call.usage.thinking_tokens and call.usage.passes == 1
        for call in job
    )
    return simple >= len(job) * NEARLY_ALL


def _saving_on(cheaper: str, calls: Sequence[CallRow], bill: FixedBill) -> Saving:
    """List prices give the ratio of the two models, which also holds in a region or under a discount."""
    tariff_for, minimum = cache(Prices().tariff_for), cacheable_tokens(cheaper)
    plain_name = cache(_plain_name)

    def list_cost(name: str, usage: Usage) -> float | None:
        tariff = tariff_for(name)
        return tariff.cost(usage) if tariff else None

    def saved_by(call: CallRow) -> float:
        usage = bill.usage_of(call)
        before = list_cost(plain_name(call.model), usage)
        after = list_cost(cheaper, _on_a_model_that_caches_from(minimum, usage))
        return bill.cost_of(call) * (1 - after / before) if before and after else 0.0

    return bill.saving(calls, saved_by)


def _plain_name(name: str) -> str:
    """Without the platform, whose surcharge would be the same for both models."""
    release = release_of(name)
    return release.model_id if release else name


def _on_a_model_that_caches_from(minimum: int, usage: Usage) -> Usage:
    """A prefix that one model caches may be too short for another. Small models have no fast mode."""
    if usage.cache_read_tokens + usage.cache_write_tokens >= minimum:
        return replace(usage, speed=None)
    return Usage(usage.input_tokens, usage.output_tokens, inference_geo=usage.inference_geo)
