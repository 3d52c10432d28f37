"""Bedrock's Converse and InvokeModel, through botocore and aiobotocore.

Most programs that import botocore never call Claude. So this module imports little, and `calls`, which loads
the tracing, is imported at the first request that may be one.

botocore's events are public, but belong to a client: they miss one that was made before tracing began, and
none is sent when a call is cancelled. So a call begins at a private method, and its attempts are then heard
through the events.

| Private part | Without it |
|---|---|
| `BaseClient._make_api_call`, `AioBaseClient._make_api_call` | A warning, and no span |
| `EventStream._event_generator`, `StreamingBody._raw_stream` | A warning, and only the usage in the headers |
| `BaseClient._request_signer._credentials` | Each process makes its own key for prompt fingerprints |
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from otel_claude_agent.core.patching import Arguments, Keywords, Patches
from otel_claude_agent.integrations.bedrock.payloads import operation_and_parameters
from otel_claude_agent.integrations.wrappers import around_request
from otel_claude_agent.wire.routes import CONVERSE, MESSAGES, Route, may_call_claude

if TYPE_CHECKING:
    from otel_claude_agent.integrations.bedrock.calls import BedrockExchange

_OPERATIONS = {
    "Converse": (CONVERSE, False),
    "ConverseStream": (CONVERSE, True),
    "InvokeModel": (MESSAGES, False),
    "InvokeModelWithResponseStream": (MESSAGES, True),
}


def apply(patches: Patches) -> None:
    call, call_async = around_request(_begin, lambda exchange, result: exchange.follow_result(result))
    client, wrapper = (
        ("AioBaseClient", call_async) if patches.library.startswith("aio") else ("BaseClient", call)
    )
    patches.wrap(patches.library, f"{client}._make_api_call", wrapper, without_it="Bedrock is not traced")


def _begin(client: Any, args: Arguments, kwargs: Keywords) -> BedrockExchange | None:
    name, parameters = operation_and_parameters(*args, **kwargs)
    operation = _OPERATIONS.get(name)
    if operation is None:
        return None
    if not isinstance(model := parameters.get("modelId"), str):
        return None
    format, is_stream = operation
    route = Route(format, "", model, is_stream, is_bedrock=True)
    if not may_call_claude(route, b""):
        return None
    from otel_claude_agent.integrations.bedrock import calls

    return calls.begin(client, route, parameters)
