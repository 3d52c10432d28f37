"""Gives each part of the bill one colour, for the table, the chart and a prompt's blocks."""

from __future__ import annotations

from collections.abc import Mapping

from otel_claude_agent.analysis.parts import Part, PartKey
from otel_claude_agent.core.wording import part_name
from otel_claude_agent.render.page.rows import Layer

_COLOURS = 8
_GREY = f"part-{_COLOURS}"
_FROM_THE_BOTTOM_UP = (
    "system_and_tools",
    "tool_definitions",
    "system",
    "document",
    "image",
    "user",
    "assistant",
    "tool_result",
)
_NEVER_INPUT = ("output", "thinking")


def folded(key: PartKey) -> PartKey:
    """All the tools' definitions are one part here."""
    return (key[0], None) if key[0] == "tool_definitions" else key


class Palette:
    """The costliest parts have a colour each. The others share grey, and one layer of the chart."""

    def __init__(self, parts: list[Part]) -> None:
        """`parts` are costliest first, with the tools' definitions as one."""
        self.parts = parts
        coloured = [(part.kind, part.name) for part in self.parts if part.kind != "unknown"][:_COLOURS]
        self._colours = {key: f"part-{rank}" for rank, key in enumerate(coloured)}
        kinds = [*_FROM_THE_BOTTOM_UP, *(kind for kind, _ in coloured)]
        layers = sorted(
            (key for key in coloured if key[0] not in _NEVER_INPUT), key=lambda key: kinds.index(key[0])
        )
        self._layers = {key: layer for layer, key in enumerate(layers)}

    def colour(self, key: PartKey) -> str:
        return self._colours.get(folded(key), _GREY)

    def layers(self) -> list[Layer]:
        """Those of the chart, from the bottom up."""
        named = [Layer(part_name(*key), self.colour(key)) for key in self._layers]
        return [*named, Layer("Other input" if named else "Input", _GREY)]

    def layered(self, context: Mapping[PartKey, int]) -> list[int]:
        """A call's tokens in each layer."""
        tokens = [0] * (len(self._layers) + 1)
        for key, amount in context.items():
            tokens[self._layers.get(folded(key), -1)] += amount
        return tokens
