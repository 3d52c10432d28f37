"""The changes to a request whose cost a replay cannot know. A run with one passes no gate on cost or tokens.

Each is worded to follow "the effect of", and holds no content, since it is saved with the spans.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from otel_claude_agent.core.fields import fields_of, list_of
from otel_claude_agent.replay.outline import Item, Outline
from otel_claude_agent.replay.recording import Json, Recording, blocks_of

SAME_FILE_SHARE = 0.01
"""A PDF or an image whose size is within this share of a recorded one's is that file, made again."""

_BILLED_SETTINGS = ("cache_control", "speed", "inference_geo")
_SAMPLING_SETTINGS = ("temperature", "top_p", "top_k")
_LIMITS_OF_A_REPLY = ("max_tokens", "stop_sequences")
_REFUSED_AS_WRONG = (400, 404, 413)


def blind_spots(sent: Outline, recorded: Outline, recording: Recording) -> Iterator[str]:
    """Those of a request that differs from its recording."""
    yield from _of_settings(sent.settings, recorded.settings, recording)
    yield from _of_tools(sent.items["tools"], recorded.items["tools"])
    yield from _of_attachments(sent.items["messages"], recorded.items["messages"])
    if _kilobytes_masked(sent) != _kilobytes_masked(recorded):
        yield "a change in the size of what the tape masks"
    if _has_several_passes(recording):
        yield "a change to a prompt that the server reads more than once"
    if recording.error and recording.error.status in _REFUSED_AS_WRONG:
        yield "a change to a request that the API had refused"


def _of_settings(sent: Json, recorded: Json, recording: Recording) -> Iterator[str]:
    """Any setting may change the output or the price, unless it is known not to."""
    for name in sorted(sent.keys() | recorded.keys()):
        if sent.get(name) == recorded.get(name) or name in (*_BILLED_SETTINGS, *_SAMPLING_SETTINGS):
            continue
        if name not in _LIMITS_OF_A_REPLY or _would_end_elsewhere(name, sent.get(name), recording):
            yield f"the change to {name}"


def _would_end_elsewhere(setting: str, value: object, recording: Recording) -> bool:
    """Whether the recorded reply met the old limit, or meets the new one."""
    answer = recording.answer or {}
    if setting == "max_tokens":
        length = (recording.usage or {}).get("output_tokens", 0)
        return answer.get("stop_reason") == "max_tokens" or (isinstance(value, int) and value < length)
    text = "".join(block.get("text", "") for block in answer.get("content", ()))
    return answer.get("stop_reason") == "stop_sequence" or any(str(stop) in text for stop in list_of(value))


def _of_tools(sent: list[Item], recorded: list[Item]) -> Iterator[str]:
    """The API adds text of its own for tools, and its own tools also run and are billed."""
    if sent and not recorded:
        yield "tools in a call that had none"
    known = {tool.essence for tool in recorded}
    if any(tool.essence not in known and tool.value.get("type", "custom") != "custom" for tool in sent):
        yield "a new or changed tool of the API's own"


def _of_attachments(sent: list[Item], recorded: list[Item]) -> Iterator[str]:
    """The tokens of a PDF or an image follow from its pages and pixels, which only the API counts."""
    known = set(recorded)
    new = [block for item in sent if item not in known for block in _attachments(item.blocks)]
    old = [block for item in recorded for block in _attachments(item.blocks)] if new else []
    for block in new:
        if not any(_is_same_file(block, each) for each in old):
            yield f"a new or changed {block['type']}"


def _attachments(blocks: list[Json]) -> Iterator[Json]:
    """The images and the documents that are more than plain text, also inside other blocks."""
    for block in blocks:
        source = fields_of(block.get("source"))
        is_text = source.get("type") in ("text", "content") and not block.get("citations")
        if block.get("type") in ("image", "document") and not is_text:
            yield block
        else:
            yield from _attachments(blocks_of(block.get("content") or source.get("content") or []))


def _is_same_file(block: Json, recorded: Json) -> bool:
    source, recorded_source = fields_of(block.get("source")), fields_of(recorded.get("source"))
    if block.get("citations") != recorded.get("citations"):
        return False
    if "data" not in source or source.get("media_type") != recorded_source.get("media_type"):
        return source == recorded_source
    sizes = len(str(source["data"])), len(str(recorded_source.get("data")))
    return math.isclose(*sizes, rel_tol=SAME_FILE_SHARE)


def _kilobytes_masked(request: Outline) -> int:
    return sum(item.kilobytes_masked for items in request.items.values() for item in items)


def _has_several_passes(recording: Recording) -> bool:
    """The server reads the prompt again after each of its own tools, and after a compaction."""
    kinds = {block["type"] for block in (recording.answer or {}).get("content", ())}
    passes = list_of((recording.usage or {}).get("iterations"))
    return len(passes) > 1 or bool(kinds & {"server_tool_use", "mcp_tool_use"})
