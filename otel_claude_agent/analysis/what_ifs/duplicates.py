"""What if a request that is sent again, whole and unchanged, were sent once?"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from otel_claude_agent.analysis.what_ifs.fixed_bill import FixedBill
from otel_claude_agent.analysis.what_ifs.what_if import Kind, WhatIf
from otel_claude_agent.core.wording import counted
from otel_claude_agent.runs.calls import CallRow

FEWEST_DUPLICATES = 3
"""One or two are ordinary second tries."""

_CODE = "ask = functools.cache(ask)  # The function that makes the call."
_CHECK = "Repeats that are meant to get another answer have to stay."


def duplicates(bill: FixedBill) -> Iterator[WhatIf]:
    """Only within a run: whoever runs an app twice expects it to ask the same again."""
    answered: dict[str | None, set[int]] = defaultdict(set)
    repeats: list[CallRow] = []
    for call in bill.before.calls:
        request = call.request_fingerprint
        # A call with no output only keeps the cache warm, and is meant to be sent again.
        if request is None or call.error or not call.usage.output_tokens or not call.cost_usd:
            continue
        if request in answered[call.run_id]:
            repeats.append(call)
        else:
            answered[call.run_id].add(request)
    if len(repeats) >= FEWEST_DUPLICATES:
        advice = f"Keep each answer: {counted(len(repeats), 'call')} repeated an earlier request exactly."
        yield WhatIf(Kind.DUPLICATES, advice, _CODE, _CHECK, bill.saving(repeats, bill.cost_of))
