"""What a test tells the scripted API to answer."""

import secrets
from collections.abc import Mapping

from otel_claude_agent.loopback.messages import Json


def text(content: str) -> Json:
    return {"type": "text", "text": content}


def thinking(content: str) -> Json:
    return {"type": "thinking", "thinking": content, "signature": "scripted"}


def tool_use(name: str, arguments: Json | None = None, *, id: str | None = None) -> Json:
    """A tool call. Its id is new unless you give one."""
    return {
        "type": "tool_use",
        "id": id or f"toolu_{secrets.token_hex(12)}",
        "name": name,
        "input": arguments or {},
    }


class Reply:
    """A model's answer, made of content blocks; a string is a text block.

    `usage` overrides what the API would bill, and `fields` adds to the message. `delay` is the seconds before
    the response begins, `event_delay` those between stream events. A stream stops after `break_after` events:
    with an error event of type `break_with`, or in silence. `headers` are added to the response.
    """

    def __init__(
        self,
        *blocks: Json | str,
        stop_reason: str | None = None,
        usage: Json | None = None,
        fields: Json | None = None,
        delay: float = 0,
        event_delay: float = 0,
        break_after: int | None = None,
        break_with: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.content = [text(block) if isinstance(block, str) else block for block in blocks]
        calls_tool = any(block["type"] == "tool_use" for block in self.content)
        self.stop_reason = stop_reason or ("tool_use" if calls_tool else "end_turn")
        self.usage = usage or {}
        self.fields = fields or {}
        self.delay = delay
        self.event_delay = event_delay
        self.break_after = break_after
        self.break_with = break_with
        self.headers = headers or {}
