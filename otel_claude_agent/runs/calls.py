"""The table of a run's model calls: one typed row for each call.

Filters, groups, percentiles, the bill, CSV and the page all read these rows, and never a span's attributes.
"""

from __future__ import annotations

from functools import lru_cache
from sys import intern
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, field

from otel_claude_agent.core.errors import BudgetExceededError
from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.usage import Usage, UsageSource
from otel_claude_agent.pricing.rates import TokenRates
from otel_claude_agent.runs.retries import RateLimit, Retry, rate_limit_of, retries_of
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import (
    UNKNOWN,
    Amount,
    Attributes,
    Count,
    has_usage,
    is_partial,
    read_as,
)
from otel_claude_agent.spans.usage import usage_of
from otel_claude_agent.wire.routes import MESSAGES

if TYPE_CHECKING:
    from otel_claude_agent.cache.conversations import PromptCall
    from otel_claude_agent.importers.transcripts.sizes import SizedPrompt
    from otel_claude_agent.pricing.prices import Tariff

NO_AGENT, MAIN_AGENT, SUBAGENT = "(no agent)", "(main agent)", "(subagent)"
_NO_RATES = TokenRates(0.0, 0.0, 0.0, 0.0, 0.0)

Tags = dict[str, str]
"""The labels and attributes that calls can be grouped by. `runs/grouping.py` fills and reads them."""


class CacheFault(NamedTuple):
    """Why a call did not get from the cache what it could have, and where its prompt had changed."""

    cause: str
    location: str | None
    offset: int | None


class CallRow(Struct, eq=False, kw_only=True):
    """One model call."""

    model: str
    start_ns: int
    end_ns: int = 0
    trace_id: str = ""
    request_id: str | None = None
    site: str | None = None
    """The line of the app that made it, as `path:line`."""
    callers: tuple[str, ...] = ()
    """The app's lines that led to that one, the nearest first."""
    frameworks: tuple[str, ...] = ()
    """Those between the app's line and the request, the outermost first."""
    process_id: int | None = None
    request_format: str = MESSAGES
    is_read_only: bool = False
    """Whether `--auto-cache` could not have changed its request, as when that was signed already."""
    provider: str | None = None
    server: str | None = None
    messages: int | None = None
    """How many messages the request had."""
    is_streamed: bool = False
    request_fingerprint: int | None = None
    """Equal for calls that sent the same whole request."""

    # How it went.
    first_chunk_ms: float | None = None
    stop_reason: str | None = None
    error: str | None = None
    """The type of the error with which it failed in the end."""
    status_code: int | None = None
    error_code: str | None = None
    """The API's own code, which tells a spend cap from a rate limit."""
    retries: tuple[Retry, ...] = ()
    rate_limit: RateLimit | None = None

    # What it cost.
    usage: Usage
    tokens_in: int = 0
    """All its input, as its tracer counted it."""
    usage_source: str | None = None
    """Set if the usage was learned after the fact, as from a batch's results. Its times then mean nothing."""
    cost_usd: float = 0.0
    """0 unless it `is_priced`."""
    has_usage: bool = True
    is_priced: bool = True
    is_partial: bool = False
    """It was billed for more than its span tells of."""
    is_simulated: bool = False
    """Its usage was worked out in a replay."""
    is_estimated: bool = False
    """Its usage is known, but not the rates that it was billed at."""
    rates: TokenRates = _NO_RATES
    """All zero if they are not known, or if the run was read without its rates."""

    # The prompt cache.
    cache_outcome: str | None = None
    cache_fault: CacheFault | None = None
    lost_usd: float = 0.0
    auto_cache_saved_usd: float | None = None
    """What the breakpoints of `--auto-cache` saved. Negative for a write."""
    encoded_prompt: str | None = None
    sized_prompt: SizedPrompt | None = None
    """What the rows of a transcript tell of its prompt. Only a call from a transcript has it."""

    # Known once it is in a `Run`.
    step: int | None = None
    """Its number among the run's model calls, tool calls and agents."""
    run_id: str | None = None
    conversation: str | None = None
    agent: str = NO_AGENT
    tags: Tags | None = None
    """Its own, and those that it inherits from the spans above it."""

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
    def of_step(cls, chat: Step, tariff: Tariff | None = None) -> CallRow:
        """The row of a chat span. It has rates if it is given a tariff."""
        row = cls.of(chat.attributes, chat.start_ns, usage_of(chat.attributes), tariff)
        row.end_ns = chat.end_ns or chat.start_ns
        row.trace_id = chat.trace_id
        row.is_partial = is_partial(chat)
        row.error = (row.error or "error") if chat.failed else None
        if chat.events or names.RESEND_COUNT in chat.attributes:
            row.retries = retries_of(chat)
        return row

    @classmethod
    def of(
        cls,
        attributes: Attributes,
        start_ns: int,
        usage: Usage,
        tariff: Tariff | None,
        *,
        site: str | None = None,
        step: int | None = None,
    ) -> CallRow:
        """As much of a row as a chat span's attributes tell."""
        span = read_as(_ChatAttributes, attributes)
        model = _shared(span.response_model or span.request_model) or UNKNOWN
        # Python is slow to pass dozens of keywords, so most fields are set afterwards.
        row = cls(model=model, start_ns=start_ns, usage=usage, step=step)
        span.fill_in_request(row)
        span.fill_in_outcome(row)
        span.fill_in_cost(row)
        row.has_usage = has_usage(attributes)
        if site:
            row.site = site
        if tariff:
            row.rates = tariff.rates(usage) or _NO_RATES
        if names.RATE_LIMIT_NAME in attributes:
            row.rate_limit = rate_limit_of(attributes)
        return row

    @property
    def tokens_out(self) -> int:
        return self.usage.output_tokens or 0

    @property
    def latency_ms(self) -> float:
        """From the request to the end of the reply, retries included."""
        return (self.end_ns - self.start_ns) / 1e6

    @property
    def is_billed(self) -> bool:
        """Whether it has a place on the bill. A call that the API refused has none."""
        return self.has_usage or self.is_priced

    @property
    def is_over_budget(self) -> bool:
        """Whether a budget refused it, so that it was never sent."""
        return self.error == BudgetExceededError.error_type

    @property
    def was_turned_down(self) -> bool:
        """Whether the API or a budget refused it before the model had begun."""
        return self.error is not None and not self.has_usage and bool(self.status_code or self.is_over_budget)

    @property
    def is_remainder(self) -> bool:
        """Whether it is no call of its own, but the output that an agent's totals add to its calls."""
        return self.usage_source == UsageSource.RECONCILED and not self.tokens_in

    @property
    def cause(self) -> str | None:
        return self.cache_fault.cause if self.cache_fault else None

    @property
    def asked_for_tool(self) -> bool:
        return self.stop_reason == "tool_use"

    @property
    def first_of_conversation(self) -> CallRow:
        return self.opener or self

    @property
    def price_factor(self) -> float:
        """What it was billed, over what its tokens cost at `rates`: the run may have had other prices."""
        usage = self.usage
        listed = self.rates.cost(usage)
        if not listed:
            return 0.0
        return min(self.cost_usd / listed, 1.0) if usage.web_searches else self.cost_usd / listed

    @property
    def input_cost(self) -> float:
        return self.rates.cost(self.usage) - (self.usage.output_tokens or 0) * self.rates.output


class _ChatAttributes(Struct, gc=False):
    """The attributes that a row is made from, with their types."""

    request_model: str | None = field(name=names.REQUEST_MODEL, default=None)
    response_model: str | None = field(name=names.RESPONSE_MODEL, default=None)
    request_id: str | None = field(name=names.REQUEST_ID, default=None)
    code_file: str | None = field(name=names.CODE_FILE, default=None)
    code_line: Count | None = field(name=names.CODE_LINE, default=None)
    callers: tuple[str, ...] = field(name=names.CALLERS, default=())
    frameworks: tuple[str, ...] = field(name=names.FRAMEWORKS, default=())
    process_id: Count | None = field(name=names.PROCESS_ID, default=None)
    request_format: str = field(name=names.REQUEST_FORMAT, default=MESSAGES)
    is_read_only: bool = field(name=names.REQUEST_READ_ONLY, default=False)
    provider: str | None = field(name=names.PROVIDER, default=None)
    server_address: str | None = field(name=names.SERVER_ADDRESS, default=None)
    server_port: int | str | None = field(name=names.SERVER_PORT, default=None)
    messages: Count | None = field(name=names.MESSAGE_COUNT, default=None)
    is_streamed: bool = field(name=names.REQUEST_STREAM, default=False)
    request_fingerprint: Count | None = field(name=names.REQUEST_FINGERPRINT, default=None)
    first_chunk_seconds: Amount | None = field(name=names.TIME_TO_FIRST_CHUNK, default=None)
    stop_reason: str | None = field(name=names.STOP_REASON, default=None)
    finish_reasons: tuple[str, ...] = field(name=names.FINISH_REASONS, default=())
    error: str | None = field(name=names.ERROR_TYPE, default=None)
    status_code: Count | None = field(name=names.STATUS_CODE, default=None)
    error_code: str | None = field(name=names.ERROR_CODE, default=None)
    tokens_in: Count = field(name=names.INPUT_TOKENS, default=0)
    usage_source: str | None = field(name=names.USAGE_SOURCE, default=None)
    cost_usd: Amount | None = field(name=names.COST, default=None)
    is_simulated: bool = field(name=names.USAGE_SIMULATED, default=False)
    is_estimated: bool = field(name=names.COST_ESTIMATED, default=False)
    cache_outcome: str | None = field(name=names.CACHE_OUTCOME, default=None)
    cache_cause: str = field(name=names.CACHE_CAUSE, default="")
    cache_location: str | None = field(name=names.CACHE_LOCATION, default=None)
    cache_offset: Count | None = field(name=names.CACHE_OFFSET, default=None)
    lost_usd: Amount = field(name=names.CACHE_LOST, default=0.0)
    auto_cache_saved_usd: Amount | None = field(name=names.AUTO_CACHE_SAVED, default=None)
    encoded_prompt: str | None = field(name=names.PROMPT, default=None)

    def fill_in_request(self, row: CallRow) -> None:
        if self.code_file:
            line = self.code_line
            row.site = intern(self.code_file if line is None else f"{self.code_file}:{line}")
        row.callers = _shared_names(self.callers)
        row.frameworks = _shared_names(self.frameworks)
        row.process_id = self.process_id
        row.request_format = intern(self.request_format)
        row.is_read_only = self.is_read_only
        row.is_streamed = self.is_streamed
        row.request_fingerprint = self.request_fingerprint
        row.provider = _shared(self.provider)
        row.server = intern(f"{self.server_address}:{self.server_port}")
        row.messages = self.messages
        row.encoded_prompt = self.encoded_prompt

    def fill_in_outcome(self, row: CallRow) -> None:
        row.request_id = self.request_id
        if self.first_chunk_seconds is not None:
            row.first_chunk_ms = self.first_chunk_seconds * 1000
        row.stop_reason = _shared(self.stop_reason or next(iter(self.finish_reasons), None))
        row.error = self.error
        row.status_code = self.status_code
        row.error_code = self.error_code

    def fill_in_cost(self, row: CallRow) -> None:
        row.tokens_in = self.tokens_in
        row.usage_source = self.usage_source or None
        row.cost_usd = self.cost_usd or 0.0
        row.is_priced = self.cost_usd is not None
        row.is_simulated = self.is_simulated
        row.is_estimated = self.is_estimated
        row.cache_outcome = _shared(self.cache_outcome)
        if self.cache_cause:
            cause = intern(str(self.cache_cause))
            row.cache_fault = CacheFault(cause, _shared(self.cache_location), self.cache_offset)
        row.lost_usd = self.lost_usd
        row.auto_cache_saved_usd = self.auto_cache_saved_usd


def _shared(text: str | None) -> str | None:
    """One copy of a text that most rows have. None for an empty one."""
    return intern(str(text)) if text else None


@lru_cache(maxsize=1024)
def _shared_names(row: tuple[str, ...]) -> tuple[str, ...]:
    """One copy of a tuple that many rows have."""
    return row
