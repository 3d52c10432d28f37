"""What if calls whose output is nearly all thinking gave their short answers without it?"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from otel_claude_agent.analysis.what_ifs.fixed_bill import FixedBill
from otel_claude_agent.analysis.what_ifs.jobs import Lines
from otel_claude_agent.analysis.what_ifs.resizing import Prompts
from otel_claude_agent.analysis.what_ifs.what_if import Kind, Saving, WhatIf
from otel_claude_agent.core.wording import counted, percent
from otel_claude_agent.pricing.releases import release_of
from otel_claude_agent.runs.calls import CallRow

MOSTLY_THINKING = 0.8
"""From this share of the output on, the model thinks four tokens or more for each that it says."""
BRIEF_ANSWER_TOKENS = 200
"""On average. An answer of more than a paragraph is likely to need its thinking."""
FEWEST_THINKING_CALLS = 5
"""A few hard questions with brief answers show no habit."""

_DISABLED = 'thinking={"type": "disabled"}'
_BETWEEN_TOOLS = 'thinking={"type": "between_tools"}'
_LOW_EFFORT = 'output_config={"effort": "low"}'
_ON_BY_DESIGN_SINCE = (5, 5)
_CHECK = "Compare the answers on a sample: a short answer may still need the thinking."
_CHECK_OF_EFFORT = (
    "This model cannot turn thinking off, so it will save less. Compare the answers on a sample."
)


def thinking(bill: FixedBill, lines: Lines, prompts: Prompts) -> Iterator[WhatIf]:
    if not bill.may_save_enough("thinking", "assistant"):
        return
    by_switch: dict[str, list[CallRow]] = defaultdict(list)
    for line in filter(_thinks_for_brief_answers, lines):
        by_switch[_switch_of(line[0].model)] += [call for call in line if call.usage.thinking_tokens]
    for switch, calls in by_switch.items():
        share = sum(call.usage.thinking_tokens for call in calls) / sum(call.tokens_out for call in calls)
        what = "Lower the effort" if switch == _LOW_EFFORT else "Turn thinking off"
        yield WhatIf(
            Kind.THINKING,
            f"{what}: thinking is {percent(share)} of the output of {counted(len(calls), 'call')}.",
            switch,
            _CHECK_OF_EFFORT if switch == _LOW_EFFORT else _CHECK,
            _saving(bill, calls, prompts),
        )


def _thinks_for_brief_answers(line: Sequence[CallRow]) -> bool:
    """In a tool loop, the thinking before a short tool call is the work itself."""
    calls = [call for call in line if call.usage.thinking_tokens]
    if len(calls) < FEWEST_THINKING_CALLS or _is_tool_loop(line):
        return False
    thought = sum(call.usage.thinking_tokens for call in calls)
    output = sum(call.tokens_out for call in calls)
    return thought >= output * MOSTLY_THINKING and output - thought <= BRIEF_ANSWER_TOKENS * len(calls)


def _is_tool_loop(line: Sequence[CallRow]) -> bool:
    return any(call.asked_for_tool for call in line) and len({call.messages for call in line}) > 1


@cache
def _switch_of(model: str) -> str:
    """The API refuses `disabled` on Fable and Mythos, and on Opus and Sonnet from 5.5 on."""
    release = release_of(model)
    if release is None:
        return _DISABLED
    is_recent = release.version >= _ON_BY_DESIGN_SINCE
    if release.family in ("fable", "mythos") or (release.family == "opus" and is_recent):
        return _LOW_EFFORT
    return _BETWEEN_TOOLS if release.family == "sonnet" and is_recent else _DISABLED


def _saving(bill: FixedBill, calls: list[CallRow], prompts: Prompts) -> Saving:
    """The thinking itself, and in a conversation what later turns paid to send it back."""
    saving = bill.saving(
        calls, lambda call: call.usage.thinking_tokens * call.rates.output * call.price_factor
    )
    if not any(call.previous for call in calls):
        return saving
    chats = prompts.of_lines({call.site for call in calls})
    sent_back = chats.saving_if_resized({block: 0.0 for block in chats.sends if block.kind == "thinking"})
    return saving._replace(usd=saving.usd + sent_back.usd)
