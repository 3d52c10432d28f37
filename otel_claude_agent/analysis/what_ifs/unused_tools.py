"""What if the tools that are never called were left out?"""

from __future__ import annotations

import json
from collections.abc import Iterator

from otel_claude_agent.analysis.what_ifs.fixed_bill import FixedBill
from otel_claude_agent.analysis.what_ifs.resizing import MCP_TOOL, Prompts
from otel_claude_agent.analysis.what_ifs.what_if import MANY_CALLS, Kind, WhatIf
from otel_claude_agent.cache.prompt import Block
from otel_claude_agent.core.wording import counted

_CHECK = "Other inputs may need them, so look at a run with your real traffic."
_CHECK_OF_LISTS = " The CLI then also drops its lists of skills and subagents, which saves more."
_TOOLS_WITH_A_LIST = frozenset(("Skill", "Agent"))
_TOOL_SEARCH = "ToolSearch"
"""Without it, the CLI sends the definitions that it had deferred."""


def unused_tools(bill: FixedBill, prompts: Prompts) -> Iterator[WhatIf]:
    parts = [part for part in bill.before.unused_tools if part.calls >= MANY_CALLS]
    if not parts or sum(part.cost_usd for part in parts) < bill.least_saving_usd:
        return
    never_called = {part.name for part in parts}
    yield from _without(never_called, prompts.of_agents(False), by_agent=False)
    yield from _without(never_called - {_TOOL_SEARCH}, prompts.of_agents(True), by_agent=True)


def _without(never_called: set[str | None], prompts: Prompts, *, by_agent: bool) -> Iterator[WhatIf]:
    # A deferred tool shows only in its calls.
    tools = [block for block in prompts.sends if block.kind in ("tool_definitions", "tool_use")]
    blocks = [block for block in tools if block.kind == "tool_definitions" and block.name in never_called]
    if not blocks:
        return
    unused = _names_of(blocks)
    kept = _names_of(tools) - unused
    saving = prompts.saving_if_resized(dict.fromkeys(blocks, 0.0))
    yield WhatIf(
        Kind.UNUSED_TOOLS,
        f"Leave out {counted(len(unused), 'tool')} that {counted(saving.calls, 'call')} never used.",
        _agent_options(unused, kept) if by_agent else _filter_of_tools(unused, kept),
        _CHECK + (_CHECK_OF_LISTS if by_agent and unused & _TOOLS_WITH_A_LIST else ""),
        saving,
    )


def _names_of(blocks: list[Block]) -> set[str]:
    return {block.name for block in blocks if block.name}


def _agent_options(unused: set[str], kept: set[str]) -> str:
    """It lists the built-in tools to keep, since the CLI offers others in place of a forbidden one."""
    unused_of_servers = {name for name in unused if name.startswith(MCP_TOOL)}
    options = []
    if unused != unused_of_servers:
        options.append(f"tools={_literal({name for name in kept if not name.startswith(MCP_TOOL)})}")
    if unused_of_servers:
        options.append(f"disallowed_tools={_literal(unused_of_servers)}")
    return f"ClaudeAgentOptions(..., {', '.join(options)})"


def _filter_of_tools(unused: set[str], kept: set[str]) -> str:
    """It names whichever tools are fewer."""
    test = f"in {_literal(kept)}" if 0 < len(kept) < len(unused) else f"not in {_literal(unused)}"
    return f'tools=[tool for tool in tools if tool["name"] {test}]'


def _literal(names: set[str]) -> str:
    """JSON escapes all that a terminal would obey, and Python reads it back."""
    return json.dumps(sorted(names))
