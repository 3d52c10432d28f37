"""The tokens and dollars of a group of model calls."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from otel_claude_agent.genai import names
from otel_claude_agent.genai.step import Step
from otel_claude_agent.views.attributes import amount_of, count_of, has_usage

DOLLAR_DIGITS = 10
"""Enough for one token at the lowest rate, and few enough to hide the noise of adding floats."""


@dataclass(slots=True)
class Spend:
    calls: int = 0
    errors: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    thinking_tokens: int = 0
    cost_usd: float = 0.0
    priced_calls: int = 0
    unpriced_calls: int = 0
    partial_calls: int = 0
    cache_faults: int = 0
    lost_usd: float = 0.0

    @classmethod
    def of(cls, chat: Step) -> Spend:
        attributes = chat.attributes
        cost = amount_of(attributes, names.COST)
        tokens_in = count_of(attributes, names.INPUT_TOKENS) or 0
        # With no input of its own, it is the output of calls that have their steps.
        is_remainder = not tokens_in and attributes.get(names.USAGE_SOURCE) == "reconciled"
        return cls(
            int(not is_remainder),
            int(chat.failed),
            tokens_in,
            count_of(attributes, names.OUTPUT_TOKENS) or 0,
            count_of(attributes, names.CACHE_READ_TOKENS) or 0,
            count_of(attributes, names.CACHE_WRITE_TOKENS) or 0,
            count_of(attributes, names.REASONING_TOKENS) or 0,
            cost or 0.0,
            int(cost is not None),
            int(cost is None and has_usage(attributes)),
            int(attributes.get(names.USAGE_PARTIAL) is True),
            int(names.CACHE_CAUSE in attributes),
            amount_of(attributes, names.CACHE_LOST) or 0.0,
        )

    @classmethod
    def total(cls, parts: Iterable[Spend]) -> Spend:
        total = cls()
        for part in parts:
            total.add(part)
        return total

    def add(self, other: Spend) -> None:
        self.calls += other.calls
        self.errors += other.errors
        self.tokens_in += other.tokens_in
        self.tokens_out += other.tokens_out
        self.cache_read_tokens += other.cache_read_tokens
        self.cache_write_tokens += other.cache_write_tokens
        self.thinking_tokens += other.thinking_tokens
        self.cost_usd += other.cost_usd
        self.priced_calls += other.priced_calls
        self.unpriced_calls += other.unpriced_calls
        self.partial_calls += other.partial_calls
        self.cache_faults += other.cache_faults
        self.lost_usd += other.lost_usd

    def as_json(self) -> dict[str, Any]:
        return {
            "modelCalls": self.calls,
            "modelErrors": self.errors,
            "tokensIn": self.tokens_in,
            "tokensOut": self.tokens_out,
            "cacheReadTokens": self.cache_read_tokens,
            "cacheWriteTokens": self.cache_write_tokens,
            "thinkingTokens": self.thinking_tokens,
            "cacheHitRate": round(self.cache_read_tokens / self.tokens_in, 6) if self.tokens_in else None,
            "costUsd": round(self.cost_usd, DOLLAR_DIGITS) if self.priced_calls else None,
            "unpricedCalls": self.unpriced_calls,
            "partialCalls": self.partial_calls,
            "cacheFaults": self.cache_faults,
            "cacheLostUsd": round(self.lost_usd, DOLLAR_DIGITS),
        }
