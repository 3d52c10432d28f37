"""Gives each part of the bill one colour, for the table, the chart and a prompt's blocks."""

from __future__ import annotations

from collections.abc import Mapping

from otel_claude_agent.analysis.parts import Part, PartKey
from otel_claude_agent.core.wording import part_name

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


def _folded(key: PartKey) -> PartKey:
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
        return self._colours.get(_folded(key), _GREY)

    def series(self) -> list[dict[str, str]]:
        """The chart's layers, from the bottom up."""
        named = [{"name": part_name(*key), "colour": self.colour(key)} for key in self._layers]
        return [*named, {"name": "Other input" if named else "Input", "colour": _GREY}]

    def layered(self, context: Mapping[PartKey, int]) -> list[int]:
        """A call's tokens in each layer."""
        tokens = [0] * (len(self._layers) + 1)
        for key, amount in context.items():
            tokens[self._layers.get(_folded(key), -1)] += amount
        return tokens
