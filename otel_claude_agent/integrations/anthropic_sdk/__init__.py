"""The `anthropic` SDK, on every platform.

`apply` names each private part that is wrapped, and `redirect` those that only a replay needs.
These others are read:

| Private part | Without it |
|---|---|
| A client's `_base_url` and `_client` | A logged fault, and calls are not traced |
| A client's `_open_telemetry` | Its own provider, conversation id and opt-out are not known |
| `_iterator` of a stream, and of a batch's results, which is replaced | Such a call has no usage |
| The options' `url`, `json_data`, `extra_json` and `headers` | A logged fault, and calls are not traced |
| `APICall`, which is subclassed | Requests get no trace headers |
| A tool runner's `_client`, and its `_thread` or `_params` | A logged fault, and a tool runner has no span |
| A tool runner's `_closed` | The loop of a closed async runner is left for the event loop to close |
| A client's `_tracer`, which `tool_use_span` reads | The SDK's own span for a tool is made beside ours |
"""

import functools

from otel_claude_agent.core.patching import Patches, Wrapper, lookup
from otel_claude_agent.integrations.anthropic_sdk import clients, exchange, requests, runner, streams
from otel_claude_agent.integrations.anthropic_sdk.clients import CLIENT

_STREAMING = "anthropic._streaming"
_HELPERS = "anthropic.lib.streaming"
_RUNNER = "anthropic.lib.tools._beta_runner"
_SESSION_RUNNER = "anthropic.lib.tools._beta_session_runner"
_FUNCTIONS = "anthropic.lib.tools._beta_functions"
_MEMORY = "anthropic.lib.tools._beta_builtin_memory_tool"


def apply(patches: Patches) -> None:
    def wrap(module: str, target: str, wrapper: Wrapper, without_it: str | None = None) -> bool:
        return patches.wrap(module, target, wrapper, without_it=without_it)

    # From 1.14 the SDK traces itself in `request`, above `_request`.
    traces_itself = lookup(CLIENT, "SyncAPIClient._request") is not None
    if traces_itself:
        wrap(CLIENT, "start_api_call_span", requests.skip_native_span, "calls may show twice")
        wrap(CLIENT, "resolve_open_telemetry", clients.note_opt_out)
        wrap(_RUNNER, "start_tool_runner_span", runner.skip_native_span, "a tool runner may show twice")
    if has_tool_hook := wrap(_RUNNER, "tool_use_span", runner.tool_span):
        patches.after_import(
            _SESSION_RUNNER, lambda: wrap(_SESSION_RUNNER, "tool_use_span", runner.tool_span)
        )

    no_retries = "retries are not shown"
    wrap(CLIENT, "BaseClient._calculate_retry_timeout", exchange.note_wait, no_retries)
    for kind, prefix, send, run, call_tool in (
        ("Sync", "", requests.send, runner.run, runner.call_tool),
        ("Async", "Async", requests.send_async, runner.run_async, runner.call_tool_async),
    ):
        client, late = f"{kind}APIClient", "the span of a closed stream ends late"
        if traces_itself:
            wrap(CLIENT, f"{client}._request", send)
        else:
            unprepared = functools.partial(requests.send_unprepared, send)
            wrap(CLIENT, f"{client}.request", unprepared, "calls are not traced")
        wrap(CLIENT, f"{client}._process_response", exchange.note_response, "misses go unexplained")
        wrap(CLIENT, f"{client}._sleep_for_retry", exchange.note_retry, no_retries)
        wrap(_STREAMING, f"{prefix}Stream.__init__", streams.note_parsed)
        wrap(_STREAMING, f"{prefix}Stream.close", streams.note_closed, late)
        wrap("anthropic._response", f"{prefix}APIResponse.close", streams.note_closed, late)
        wrap(f"{_HELPERS}._messages", f"{prefix}MessageStream.__init__", streams.note_helper)
        wrap(f"{_HELPERS}._beta_messages", f"Beta{prefix}MessageStream.__init__", streams.note_helper)
        wrap(_RUNNER, f"Base{kind}ToolRunner.__run__", run, "a tool runner has no span")
        if not has_tool_hook:
            wrap(_FUNCTIONS, f"Beta{prefix}FunctionTool.call", call_tool)
            wrap(_MEMORY, f"Beta{prefix}AbstractMemoryTool.call", call_tool)
