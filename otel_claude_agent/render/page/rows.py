"""The data that the page's scripts read. scripts/run.js gives the fields of each row their names back."""

from __future__ import annotations

from msgspec import Struct

Text = int
"""An index into the page's table of texts."""


class _Row(Struct, array_like=True, rename="camel", gc=False):
    """A page has many of each, so it is written as an array."""


class CallFigures(_Row):
    """What the list and the totals need of a model call."""

    tokens_in: int
    tokens_out: int
    cache_read: int
    cache_write: int
    thinking: int
    usd: float | None
    """None if it has no price."""
    counts_as: int
    """An index into `RunData.call_counts`."""
    first_chunk_ms: float | None
    retries: int
    waits: list[tuple[float, float]]
    """When it waited to retry, in milliseconds from its start."""
    miss: Text | None
    lost_usd: float
    request_id: Text | None
    context: list[int]
    """Its input tokens in each layer of the chart. Empty if its prompt is not in the page."""


class CallCounts(Struct, frozen=True, rename="camel"):
    """What a call adds to each count of the totals: 1 or 0."""

    model_calls: int
    unpriced_calls: int
    partial_calls: int
    simulated_calls: int
    estimated_calls: int
    timed_calls: int
    """Whether it counts in the percentiles of latency."""


class ResultFigures(_Row):
    """A tool call's result, over all the prompts that carried it."""

    tokens: int
    sends: int
    usd: float
    is_matched_by_order: bool


class StepRow(_Row):
    """One line of the list."""

    number: int
    """0 for a span that is no model call, tool call or agent."""
    kind: Text
    name: Text
    level: int
    start_ms: float
    """From the start of the run."""
    ms: float
    error: Text | None
    conversation: Text | None
    facet_set: int
    """An index into `RunData.facet_sets`."""
    call_figures: CallFigures | None
    result_figures: ResultFigures | None
    detail_line: int | None
    """Where its `StepDetail` is, if the page has room for it."""
    preview: Text | None


class TraceRow(_Row):
    """A trace, and where its time went. Its steps follow those of the trace before it."""

    id: str
    step_count: int
    start_ms: float
    ms: float
    model_ms: float
    tool_ms: float
    retry_wait_ms: float
    other_ms: float


class PromptStretch(_Row):
    """A `BlockStretch`, whose ends are indexes into `RunData.prefixes`."""

    before: int
    last: int
    breakpoint: str | None
    billed_as: str
    status: str


class RequestContent(Struct, rename="camel"):
    """The content that a model call was sent."""

    preamble: list[int]
    """The pieces before the messages: the tools and the system prompt."""
    history: int
    skipped: int
    """How many of the first messages the span lacks."""
    only_new: bool
    """The span of a call that the Claude CLI made has only the messages that are new in it."""


class StepDetail(Struct, rename="camel", omit_defaults=True):
    """What only a step's panel shows. Each is a line of JSON, which is parsed when the step is opened."""

    attribute_names: int
    """An index into `RunData.attribute_names`."""
    attribute_values: list[str]
    events: list[tuple[str, str]] = []
    is_inferred: bool = False
    is_cut: bool = False
    """Its content was over the size limit when it was captured."""
    advice: Text | None = None
    miss_place: str | None = None
    before: int | None = None
    """The number of the request before it."""
    change: str | None = None
    stretches: list[PromptStretch] = []
    scale: float = 1.0
    """What makes the sizes of the blocks add up to the call's count."""
    request: RequestContent | None = None
    pieces: list[int] = []
    """Its reply, or a tool's arguments and result."""
    error_text: Text | None = None


class Layer(Struct):
    """A part of the prompts in the chart."""

    name: str
    colour: str


class RunData(Struct, rename="camel"):
    """All that the steps and the traces refer to."""

    fields: dict[str, tuple[str, ...]]
    """The names of the fields of each kind of row."""
    start_ms: float
    """Since the epoch."""
    zones: list[tuple[float, int, str]]
    """The local time of whoever wrote the page: from which time on, its offset in seconds, and its name."""
    has_content: bool
    has_all_steps: bool
    has_all_details: bool
    summary: object
    """The totals of the whole run, as `report --json` has them."""
    net_saved_usd: float
    layers: list[Layer]
    texts: list[str]
    call_counts: list[CallCounts]
    facets: list[tuple[str, str]]
    facet_sets: list[tuple[int, ...]]
    attribute_names: list[tuple[str, ...]]
    blocks: list[tuple[Text, Text, float]]
    """A name, a colour and tokens."""
    prefixes: list[tuple[int, int, Text]]
    """The prefix before, a block and its place."""
    pieces: list[tuple[Text, Text]]
    """A label and a text."""
    messages: list[tuple[int, ...]]
    histories: list[tuple[int, int]]
    """The history before, and a message."""


FIELDS = {
    row.__name__: row.__struct_encode_fields__
    for row in (StepRow, TraceRow, CallFigures, ResultFigures, PromptStretch)
}
