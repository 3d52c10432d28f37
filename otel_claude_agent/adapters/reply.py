"""What a call returns, and what it cost."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.records import CallRecord, ModelRequest, ModelResponse
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.tracing import owner
from otel_claude_agent.wire.lifetimes import infer_lifetimes
from otel_claude_agent.wire.messages import read_message
from otel_claude_agent.wire.streamed_message import StreamedMessage

if TYPE_CHECKING:
    from anthropic.types import MessageParam

_COUNTS = (
    "fresh_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "thinking_tokens",
    "web_searches",
    "web_fetches",
)


class Charge(NamedTuple):
    """The usage and the cost of one model call."""

    usage: Usage
    cost_usd: float | None
    is_estimated: bool


def charge_for(request: ModelRequest, response: ModelResponse) -> Charge:
    if response.usage and response.usage.lacks_lifetimes:
        infer_lifetimes(response.usage, request.params)
    owner.current().options.prices.price(CallRecord(request, response))
    return Charge(response.usage or Usage(), response.cost_usd, response.is_cost_estimated)


class UsageReader:
    """Reads from the events of one model call what its price depends on, and nothing of its text."""

    def __init__(self) -> None:
        self._stream = StreamedMessage(self, keeps_text=False)
        self._usage_at_start: Any = None
        self._message: Mapping[str, Any] = {}

    def read(self, event: Any) -> None:
        if fields_of(event).get("type") in ("message_start", "content_block_start", "message_delta"):
            self._stream.read(event)

    def response(self) -> ModelResponse:
        self._stream.end()
        return read_message({**self._message, "usage_at_start": self._usage_at_start})

    def opened(self, message: Mapping[str, Any]) -> None:
        self._usage_at_start = message["usage"]

    def block_ended(self, block: Mapping[str, Any]) -> None: ...

    def stream_ended(self, message: Mapping[str, Any], *_: object) -> None:
        self._message = message


def total(charges: Sequence[Charge]) -> Charge:
    """The cost is None if that of any part is."""
    if len(charges) == 1:
        return charges[0]
    usage = Usage()
    for count in _COUNTS:
        setattr(usage, count, sum(getattr(charge.usage, count) or 0 for charge in charges))
    costs = [charge.cost_usd for charge in charges if charge.cost_usd is not None]
    is_estimated = any(charge.is_estimated for charge in charges)
    return Charge(usage, sum(costs) if len(costs) == len(charges) else None, is_estimated)


@dataclass
class ChatReply:
    """The result of one call of a chat model, with its whole tool loop."""

    messages: list[MessageParam]
    """What the call added to the conversation, tool calls and results included. Append it to your history."""
    model: str | None
    stop_reason: str | None
    usage: Usage
    """Of all the model calls that it took, like `cost_usd`."""
    cost_usd: float | None
    """None when a model has no known price."""
    parse: Callable[[str], Any] | None = field(default=None, repr=False, compare=False)
    is_cost_estimated: bool = False
    """Whether the API's counts left it open which rates apply."""

    @classmethod
    def of(
        cls,
        messages: list[MessageParam],
        model: str | None,
        stop_reason: str | None,
        charge: Charge,
        parse: Callable[[str], Any] | None = None,
    ) -> ChatReply:
        return cls(messages, model, stop_reason, charge.usage, charge.cost_usd, parse, charge.is_estimated)

    @property
    def content(self) -> list[Any]:
        """The blocks of the answer: whatever the model said after the last tool result."""
        last = self.messages[-1] if self.messages else None
        return list(last["content"]) if last and last["role"] == "assistant" else []

    @property
    def text(self) -> str:
        return "".join(block["text"] for block in self.content if block["type"] == "text")

    @property
    def parsed(self) -> Any:
        """The answer as `response_format` describes it, if there was one. A cut answer raises ValueError."""
        return self.parse(self.text) if self.parse else None


def add_blocks(messages: list[Any], role: str, blocks: Sequence[Any]) -> None:
    """Continue the last message if it has this role."""
    if messages and messages[-1]["role"] == role:
        messages[-1]["content"] += blocks
    elif blocks:
        messages.append({"role": role, "content": list(blocks)})
