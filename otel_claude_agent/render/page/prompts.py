"""The blocks of each call's prompt, as chains. scripts/blocks.js makes a call's rows from them."""

from __future__ import annotations

from typing import Any

from otel_claude_agent.analysis.bill import breakpoint_lifetimes
from otel_claude_agent.analysis.parts import part_of
from otel_claude_agent.cache.conversations import PromptCall
from otel_claude_agent.cache.prompt import Block, Prefix
from otel_claude_agent.core.wording import block_name
from otel_claude_agent.render.page.palette import Palette
from otel_claude_agent.render.page.stores import START, Store, Texts


class Prompts:
    def __init__(self, texts: Texts, palette: Palette) -> None:
        self._texts, self._palette = texts, palette
        # Blocks are numbered, since a fingerprint is derived from content and the page needs only equality.
        self._identities, self._blocks, self._prefixes = Store(), Store(), Store()
        self._known: dict[Prefix, int] = {}

    def add(self, sent: PromptCall) -> dict[str, Any]:
        return {
            "ends": [self._chain(last) for last in sent.prompt.sections],
            "scale": sent.scale,
            "read": sent.read,
            "cached": sent.cached,
            "markers": breakpoint_lifetimes(sent.prompt),
        }

    def as_json(self) -> dict[str, Any]:
        return {"blocks": self._blocks.as_json(), "prefixes": self._prefixes.as_json()}

    def _chain(self, last: Prefix) -> int:
        new = []
        while last.count and last not in self._known:
            new.append(last)
            last = last.before
        index = self._known.get(last, START)
        for prefix in reversed(new):
            row = index, self._block(prefix.block), prefix.message, prefix.index
            index = self._known[prefix] = self._prefixes.add(row)
        return index

    def _block(self, block: Block) -> int:
        name = self._texts.add(block_name(block.kind, block.name))
        colour = self._texts.add(self._palette.colour(part_of(block)))
        return self._blocks.add(
            (self._identities.add(block.fingerprint), name, colour, round(block.tokens, 2))
        )
