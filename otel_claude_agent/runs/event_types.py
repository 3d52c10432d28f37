"""The events of the JSON trace, as users get them. What is not known has no key."""

from typing import Literal, Required, TypedDict

EventType = Literal[
    "llm_request",
    "llm_response",
    "tool_call",
    "tool_result",
    "agent_start",
    "agent_error",
    "subagent_start",
    "subagent_end",
    "note",
]


class CacheVerdict(TypedDict, total=False):
    """What the prompt cache did for one call. All but `outcome` and `apiReason` go with a `cause`."""

    outcome: str
    apiReason: str
    cause: str
    location: str
    offset: int
    lostUsd: float
    fix: str
    before: str
    after: str


class Event(TypedDict, total=False):
    """The start or the end of a step, or a note on something that happened during it."""

    type: Required[EventType]
    timestamp: Required[str]
    traceId: Required[str]
    spanId: Required[str]
    parentId: str
    depth: Required[int]
    route: str
    labels: dict[str, object]

    # The end of any step.
    durationMs: float
    success: bool
    errorType: str
    statusCode: int
    error: str

    # A model call's request. An agent's start may have a prompt too.
    model: str
    messages: int
    tools: int
    prompt: str

    # A model call's response.
    tokensIn: int
    tokensOut: int
    cacheReadTokens: int
    cacheWriteTokens: int
    thinkingTokens: int
    costUsd: float
    unpriced: bool
    usagePartial: bool
    usageSource: str
    stopReason: str
    firstChunkMs: float
    cache: CacheVerdict
    thinking: str
    reply: str

    # A tool call.
    tool: str
    callId: str
    inferred: bool
    args: object
    result: object

    # An agent.
    agent: str
    totalCostUsd: float
    unpricedCalls: int
    partialCalls: int

    # A note.
    name: str
    details: dict[str, object]
