"""Ids that a tool made in this run, which the model's recorded tool calls must pass on in place of the old.

An id may have any shape, so it is known by what happens to it: a tool's result had it when it was recorded,
has something else in its place now, and a later tool call repeats it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from otel_claude_agent.replay.outline import Item, Outline
from otel_claude_agent.replay.recording import Json, blocks_of

SHORTEST_UNNAMED_ID = 4
"""A shorter value may well be a count or a page, so it is an id only in an argument that is named as one."""

_WORD = re.compile(r"""[^\s"'`,;:(){}\[\]<>\\]+""")
_PART_OF_A_WORD = re.compile(r"[^/=.?&#!]+")
_NAMES_AN_ID = re.compile(r"(?:^|[_-])(?i:ids?)$|Ids?$|IDs?$")


class ToolIds:
    """What this run's tools gave in place of the words of their recorded results."""

    def __init__(self) -> None:
        self._new: dict[str, str] = {}
        self._compared: set[Item] = set()

    def learn(self, sent: Outline, recorded: Outline) -> None:
        originals = set(recorded.items["messages"])
        changed = [
            each for each in sent.items["messages"] if each not in originals and each not in self._compared
        ]
        self._compared.update(changed)
        if results := dict(_results_in(changed)):
            for call_id, before in _results_in(recorded.items["messages"]):
                if call_id in results:
                    self._new.update(_replacements(before, results[call_id]))

    def passed_on(self, content: list[Json], recorded: Outline) -> list[Json]:
        """An answer's blocks, with this run's ids in the arguments of its tool calls."""
        if not self._new:
            return content
        return [
            {**block, "input": self._value(block["input"], "", recorded)}
            if block["type"] == "tool_use"
            else block
            for block in content
        ]

    def _value(self, value: Any, name: str, recorded: Outline) -> Any:
        if isinstance(value, dict):
            return {key: self._value(each, key, recorded) for key, each in value.items()}
        if isinstance(value, list):
            return [self._value(each, name, recorded) for each in value]
        if isinstance(value, str):
            return _WORD.sub(lambda found: self._word(found[0], name, recorded), value)
        if type(value) is int:
            new = self._word(str(value), name, recorded)
            return int(new) if new.isdecimal() else value
        return value

    def _word(self, word: str, name: str, recorded: Outline) -> str:
        def renamed(old: str) -> str:
            if old not in self._new:
                return old
            if len(old) < SHORTEST_UNNAMED_ID:
                return self._new[old] if _NAMES_AN_ID.search(name) else old
            return old if _is_the_programs_word(old, recorded) else self._new[old]

        return (
            renamed(word) if word in self._new else _PART_OF_A_WORD.sub(lambda part: renamed(part[0]), word)
        )


def _is_the_programs_word(word: str, recorded: Outline) -> bool:
    """Whether the model may have had it from the tools' definitions, the system prompt or the question."""
    opening = (*recorded.items["tools"], *recorded.items["system"], *recorded.items["messages"][:1])
    whole_word = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)")
    return any(whole_word.search(item.text) for item in opening if not any(_results_in([item])))


def _results_in(messages: list[Item]) -> Iterator[tuple[str, str]]:
    """The id of each tool call that they answer, and the text of its result."""
    for message in messages:
        for block in message.blocks:
            if block.get("type") == "tool_result":
                texts = (str(part.get("text", "")) for part in blocks_of(block.get("content")))
                yield str(block.get("tool_use_id")), "\n".join(texts)


def _replacements(before: str, after: str) -> Iterator[tuple[str, str]]:
    """Each word that is gone, or such a part of one as the end of a URL, with what stands in its place."""
    old_words, new_words = _WORD.findall(before), _WORD.findall(after)
    still_there = {*new_words, *(part for word in new_words for part in _PART_OF_A_WORD.findall(word))}
    for old, new in _aligned(old_words, new_words):
        if old in still_there:
            continue
        yield old, new
        old_parts, new_parts = _PART_OF_A_WORD.findall(old), _PART_OF_A_WORD.findall(new)
        if len(old_parts) == len(new_parts):
            yield from (pair for pair in zip(old_parts, new_parts, strict=True) if pair[0] not in still_there)


def _aligned(old_words: list[str], new_words: list[str]) -> Iterator[tuple[str, str]]:
    """By position if there are as many words, and else by the word before each, such as its field's name."""
    if len(old_words) == len(new_words):
        yield from zip(old_words, new_words, strict=True)
        return
    old_followers, new_followers = _followers(old_words), _followers(new_words)
    for word, followers in old_followers.items():
        yield from zip(followers, new_followers.get(word, ()), strict=False)


def _followers(words: list[str]) -> dict[str, list[str]]:
    followers = defaultdict(list)
    for before, word in zip(["", *words], words, strict=False):
        followers[before].append(word)
    return followers
