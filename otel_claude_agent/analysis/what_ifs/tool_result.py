"""What if the large tool results that are sent again and again were cut short?"""

from __future__ import annotations

from collections.abc import Iterator

from otel_claude_agent.analysis.what_ifs.fixed_bill import FixedBill
from otel_claude_agent.analysis.what_ifs.resizing import Prompts
from otel_claude_agent.analysis.what_ifs.what_if import Kind, WhatIf
from otel_claude_agent.cache.prompt import Block
from otel_claude_agent.core.wording import listed, visible

CUT_TOKENS = 2000
"""About two pages of text, or 150 lines of code."""
FEWEST_SENDS = 3
"""On average. A result that is sent once or twice is what the model was asked to read."""

_NAMED_TOOLS = 3
_CHECK = "The model must not need the rest. Let the tool filter its result, or give it a page at a time."


def tool_result(bill: FixedBill, prompts: Prompts) -> Iterator[WhatIf]:
    if not bill.may_save_enough("tool_result"):
        return
    resent: dict[str, list[Block]] = {}
    for tool, results in prompts.own_results.items():
        large = [block for block in results if block.tokens > CUT_TOKENS and block not in prompts.screenshots]
        if large and sum(prompts.sends[block] for block in large) >= FEWEST_SENDS * len(large):
            resent[tool] = large
    if not resent:
        return
    blocks = [block for large in resent.values() for block in large]
    tools = sorted(resent, key=lambda tool: -sum(block.tokens for block in resent[tool]))
    bytes_per_token = sum(block.size_bytes for block in blocks) / sum(block.tokens for block in blocks)
    yield WhatIf(
        Kind.TOOL_RESULT,
        f"Cut the results of {listed([visible(tool) for tool in tools], _NAMED_TOOLS)} to {CUT_TOKENS:,} "
        f"tokens: they have up to {max(block.tokens for block in blocks):,.0f}, and each turn resends them.",
        f"result = result[:{round(CUT_TOKENS * bytes_per_token, -2):.0f}]",
        _CHECK,
        prompts.saving_if_resized(dict.fromkeys(blocks, CUT_TOKENS)),
    )
