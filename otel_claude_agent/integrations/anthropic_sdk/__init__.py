"""The `anthropic` SDK. Every private part of it that we wrap is named in `apply`."""

from otel_claude_agent.core.patching import Patches, lookup
from otel_claude_agent.integrations.anthropic_sdk import clients, exchange, requests, runner, streams

_CLIENT = "anthropic._base_client"
_RUNNER = "anthropic.lib.tools._beta_runner"
_SESSION_RUNNER = "anthropic.lib.tools._beta_session_runner"
_FUNCTIONS = "anthropic.lib.tools._beta_functions"
_MEMORY = "anthropic.lib.tools._beta_builtin_memory_tool"


def apply(patches: Patches) -> None:
    wrap = patches.wrap
    # From 1.14 the SDK traces itself in `request`, above `_request`.
    traces_itself = lookup(_CLIENT, "SyncAPIClient._request") is not None
    if traces_itself:
        wrap(_CLIENT, "start_api_call_span", requests.skip_native_span, without_it="calls may show twice")
        wrap(_CLIENT, "resolve_open_telemetry", clients.note_opt_out)
        exchange.learn_call_class(lookup(_CLIENT, "APICall") or lookup(_CLIENT, "ApiCall"))
    for client, send in (("SyncAPIClient", requests.send), ("AsyncAPIClient", requests.send_async)):
        if traces_itself:
            wrap(_CLIENT, f"{client}._request", send)
        else:
            wrap(
                _CLIENT,
                f"{client}.request",
                requests.with_lists(send),
                without_it="model calls are not traced",
            )
        wrap(
            _CLIENT, f"{client}._process_response", exchange.note_response, without_it="misses go unexplained"
        )
        wrap(_CLIENT, f"{client}._sleep_for_retry", exchange.note_retry, without_it="retries are not shown")

    for flavour in ("", "Async"):
        late = "the span of a closed stream ends late"
        wrap("anthropic._streaming", f"{flavour}Stream.__init__", streams.note_parsed)
        wrap("anthropic.lib.streaming._messages", f"{flavour}MessageStream.__init__", streams.note_helper)
        wrap(
            "anthropic.lib.streaming._beta_messages",
            f"Beta{flavour}MessageStream.__init__",
            streams.note_helper,
        )
        wrap("anthropic._streaming", f"{flavour}Stream.close", streams.note_closed, without_it=late)
        wrap("anthropic._response", f"{flavour}APIResponse.close", streams.note_closed, without_it=late)

    runner_lost = "a tool runner has no span"
    wrap(_RUNNER, "BaseSyncToolRunner.__run__", runner.run, without_it=runner_lost)
    wrap(_RUNNER, "BaseAsyncToolRunner.__run__", runner.run_async, without_it=runner_lost)
    wrap(_RUNNER, "start_tool_runner_span", runner.skip_native_span)
    if wrap(_RUNNER, "tool_use_span", runner.tool_span):
        patches.after_import(
            _SESSION_RUNNER, lambda: wrap(_SESSION_RUNNER, "tool_use_span", runner.tool_span)
        )
    else:
        wrap(_FUNCTIONS, "BetaFunctionTool.call", runner.call_tool)
        wrap(_FUNCTIONS, "BetaAsyncFunctionTool.call", runner.call_tool_async)
        wrap(_MEMORY, "BetaAbstractMemoryTool.call", runner.call_tool)
        wrap(_MEMORY, "BetaAsyncAbstractMemoryTool.call", runner.call_tool_async)
