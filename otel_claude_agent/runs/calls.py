"""One model call, as the bill sees it."""

from __future__ import annotations

from sys import intern

from msgspec import Struct

from otel_claude_agent.cache.conversations import PromptCall
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.pricing.prices import Tariff
from otel_claude_agent.pricing.rates import TokenRates
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import Attributes, amount_of, label_of, model_of

_NO_RATES = TokenRates(0.0, 0.0, 0.0, 0.0, 0.0)


class CallRow(Struct, eq=False):
    """As much of one model call as the bill needs."""

    model: str
    start_ns: int
    usage: Usage
    cost_usd: float
    rates: TokenRates
    """All zero for a call with no known rates."""
    encoded_prompt: str | None
    asked_for_tool: bool = False
    cause: str | None = None
    lost_usd: float = 0.0
    site: str | None = None
    """The line of the app that made it, as `path:line`."""
    conversation: str | None = None
    step: int | None = None

    # Known once it is in a `Bill`.
    has_prompt: bool = False
    by_agent: bool = False
    sent: PromptCall | None = None
    """In a long run it is let go once the call is counted. `Bill.restore_prompts` brings it back."""
    previous: CallRow | None = None
    """The call whose history this one continues."""
    opener: CallRow | None = None
    """The first call of that conversation. None for that call itself."""

    @classmethod
    def of(
        cls,
        attributes: Attributes,
        start_ns: int,
        usage: Usage,
        tariff: Tariff | None,
        *,
        site: str | None = None,
        conversation: str | None = None,
        step: int | None = None,
    ) -> CallRow:
        """From a chat span. `site`, `conversation` and `step` may also be set later."""
        cause = label_of(attributes, names.CACHE_CAUSE)
        return cls(
            intern(model_of(attributes)),
            start_ns,
            usage,
            amount_of(attributes, names.COST) or 0.0,
            (tariff and tariff.rates(usage)) or _NO_RATES,
            label_of(attributes, names.PROMPT),
            attributes.get(names.STOP_REASON) == "tool_use",
            cause and intern(cause),
            (amount_of(attributes, names.CACHE_LOST) or 0.0) if cause else 0.0,
            site and intern(site),
            conversation,
            step,
        )

    @property
    def first_of_conversation(self) -> CallRow:
        return self.opener or self

    @property
    def price_factor(self) -> float:
        """What it was billed, over what its tokens cost at `rates`: the run may have had other prices."""
        usage, rates = self.usage, self.rates
        listed = self.input_cost + (usage.output_tokens or 0) * rates.output
        if not listed:
            return 0.0
        return min(self.cost_usd / listed, 1.0) if usage.web_searches else self.cost_usd / listed

    @property
    def input_cost(self) -> float:
        usage, (fresh, _, read, write, write_1h) = self.usage, self.rates
        return (
            usage.fresh_tokens * fresh
            + usage.cache_read_tokens * read
            + usage.cache_write_tokens * write
            + usage.cache_write_1h_tokens * (write_1h - write)
        )


def scale_of(sent: PromptCall) -> float:
    """What makes the sizes of a call's blocks add up to its count. What the server added is left out."""
    scale = sent.total / sent.prompt.tokens
    return scale if sent.is_measured or not sent.prompt.has_server_tools else min(scale, 1.0)
