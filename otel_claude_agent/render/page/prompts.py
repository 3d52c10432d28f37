"""The blocks of the prompts, as chains that calls share. scripts/blocks.js draws them."""

from __future__ import annotations

from otel_claude_agent.analysis.parts import part_of
from otel_claude_agent.analysis.prompt_rows import block_stretches
from otel_claude_agent.cache.conversations import PromptCall
from otel_claude_agent.cache.prompt import Block, Prefix, location
from otel_claude_agent.core.wording import block_name
from otel_claude_agent.render.page.palette import Palette
from otel_claude_agent.render.page.rows import PromptStretch, Text
from otel_claude_agent.render.page.stores import START, Store, Texts


class Prompts:
    """Stores each block's name, size and place. Fingerprints stay out, since they derive from content."""

    def __init__(self, texts: Texts, palette: Palette) -> None:
        self._texts, self._palette = texts, palette
        self.blocks = Store[tuple[Text, Text, float]]()
        self.prefixes = Store[tuple[int, int, Text]]()
        self._known: dict[Prefix, int] = {}

    def add(self, sent: PromptCall, before: PromptCall | None) -> list[PromptStretch]:
        return [
            PromptStretch(
                self._chain(stretch.section, stretch.before),
                self._chain(stretch.section, stretch.last),
                stretch.breakpoint,
                stretch.billed_as,
                stretch.status,
            )
            for stretch in block_stretches(sent, before)
        ]

    def _chain(self, section: int, last: Prefix) -> int:
        new = []
        while last.count and last not in self._known:
            new.append(last)
            last = last.before
        index = self._known.get(last, START)
        for prefix in reversed(new):
            row = index, self._block(prefix.block), self._texts.add(location(section, prefix))
            index = self._known[prefix] = self.prefixes.add(row)
        return index

    def _block(self, block: Block) -> int:
        name = self._texts.add(block_name(block.kind, block.name))
        colour = self._texts.add(self._palette.colour(part_of(block)))
        return self.blocks.add((name, colour, round(block.tokens, 2)))
