"""Plays a run's prompts through the cache again with some blocks made smaller, to see what that saves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property
from math import inf

from msgspec.structs import replace

from otel_claude_agent.analysis.fixes import FixedGroup
from otel_claude_agent.analysis.simulated_calls import SimulatedCall, copy_calls, play
from otel_claude_agent.analysis.what_ifs.what_if import Saving
from otel_claude_agent.cache.prompt import EMPTY, Block, Prefix, Prompt
from otel_claude_agent.cache.reading import MEDIA_BYTES
from otel_claude_agent.runs.calls import CallRow

CAPTION_BYTES = 500
"""A result that weighs one image and no more than this is taken for a screenshot and its caption."""
MCP_TOOL = "mcp__"
"""How the name of an agent's tool begins, unless it is built into the CLI."""


class Prompts:
    """The simulated prompts of some groups of calls, after their fixes."""

    def __init__(self, groups: Iterable[FixedGroup]) -> None:
        self._groups = list(groups)

    def of_agents(self, by_agent: bool) -> Prompts:
        """Only those that the Claude CLI sent, or only the others."""
        return Prompts(fixed for fixed in self._groups if fixed.calls[0].sent.by_agent == by_agent)

    def of_lines(self, sites: Container[str | None]) -> Prompts:
        return Prompts(
            fixed for fixed in self._groups if all(call.billed.site in sites for call in fixed.calls)
        )

    @cached_property
    def has_images(self) -> bool:
        return any("images" in call.prompt.settings.values for fixed in self._groups for call in fixed.calls)

    @cached_property
    def sends(self) -> Counter[Block]:
        """How many of the prompts hold each block."""
        calls = [call for fixed in self._groups for call in fixed.calls]
        times = Counter(last for call in calls for last in call.prompt.sections)
        sends = Counter[Block]()
        for prefix in reversed(_prefixes_of(calls)):
            sends[prefix.block] += times[prefix]
            times[prefix.before] += times[prefix]
        return sends

    @cached_property
    def own_results(self) -> dict[str, list[Block]]:
        """The results of each tool that is the app's to change, as the CLI's built-in tools are not."""
        results: dict[str, list[Block]] = {}
        for by_agent in (False, True):
            for block in self.of_agents(by_agent).sends:
                name = block.name
                if block.kind == "tool_result" and name and (not by_agent or name.startswith(MCP_TOOL)):
                    results.setdefault(name, []).append(block)
        return results

    @cached_property
    def screenshots(self) -> set[Block]:
        """The results that are images. A fingerprint hides what a result holds, but not its weight."""
        found: set[Block] = set()
        for results in self.own_results.values() if self.has_images else ():
            images = [block for block in results if 0 <= block.size_bytes - MEDIA_BYTES <= CAPTION_BYTES]
            # One text may have that length by chance, but not most of a tool's results.
            if 2 * len(images) > len(results):
                found.update(images)
        return found

    def saving_if_resized(self, sizes: Mapping[Block, float]) -> Saving:
        """`sizes` has the new tokens of each block that changes."""
        usd, count, is_extrapolated = 0.0, 0.0, False
        examples: list[CallRow] = []
        for fixed in self._groups if sizes else ():
            group, calls, plan = fixed.group, fixed.calls, fixed.plan
            smaller = _resized(calls, sizes)
            pairs = zip(calls, smaller, strict=True)
            changed = [call.billed for call, other in pairs if other.prompt.tokens < call.prompt.tokens]
            if changed:
                before, after = (
                    sum(map(SimulatedCall.cost, each, play(each, plan))) for each in (calls, smaller)
                )
                usd += (before - after) * group.scale
                count += len(changed) * len(group.calls) / len(group.sample)
                examples += changed
                is_extrapolated |= group.is_sampled
        return Saving(usd, round(count), examples, is_extrapolated)


def _prefixes_of(calls: Iterable[SimulatedCall]) -> list[Prefix]:
    """All the prefixes of their prompts, each once, and each after the shorter ones."""
    found: dict[Prefix, None] = {}
    for call in calls:
        for prefix in call.prompt.sections:
            new = []
            while prefix.count and prefix not in found:
                new.append(prefix)
                prefix = prefix.before
            found.update(dict.fromkeys(reversed(new)))
    return list(found)


def _resized(calls: Sequence[SimulatedCall], sizes: Mapping[Block, float]) -> list[SimulatedCall]:
    """A block keeps its fingerprint and its place, so the same prompts share the same prefixes as before."""
    new: dict[Prefix, Prefix] = {EMPTY: EMPTY}
    for prefix in _prefixes_of(calls):
        block, before = prefix.block, new[prefix.before]
        if block in sizes:
            block = replace(block, tokens=sizes[block])
        new[prefix] = replace(
            prefix,
            block=block,
            tokens=before.tokens + block.tokens,
            before=before,
            skip=new[prefix.skip],
            before_last_reply=prefix.before_last_reply and new[prefix.before_last_reply],
            reply=prefix.reply and new[prefix.reply],
        )
    copies = copy_calls(calls)
    for call, copy in zip(calls, copies, strict=True):
        prompt = copy.prompt
        prompt.tools, prompt.system, prompt.messages = (new[last] for last in prompt.sections)
        copy.least_read = _moved(call.least_read, call, prompt, new)
        copy.most_read = _moved(call.most_read, call, prompt, new)
    return copies


def _moved(read: float, call: SimulatedCall, smaller: Prompt, new: Mapping[Prefix, Prefix]) -> float:
    """Where a read that the counters showed would end in the smaller prompt."""
    if read in (0, inf):
        return read
    section, prefix = call.prompt.prefix_of(read / call.scale)
    return read * smaller.tokens_to(section, new[prefix]) / call.prompt.tokens_to(section, prefix)
