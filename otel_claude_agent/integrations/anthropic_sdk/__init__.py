"""The `anthropic` SDK. Every private part of it that we wrap is named here, with the wrapper that it gets."""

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
        wrap(CLIENT, f"{client}._sleep_for_retry", exchange.note_retry, "retries are not shown")
        wrap(_STREAMING, f"{prefix}Stream.__init__", streams.note_parsed)
        wrap(_STREAMING, f"{prefix}Stream.close", streams.note_closed, late)
        wrap("anthropic._response", f"{prefix}APIResponse.close", streams.note_closed, late)
        wrap(f"{_HELPERS}._messages", f"{prefix}MessageStream.__init__", streams.note_helper)
        wrap(f"{_HELPERS}._beta_messages", f"Beta{prefix}MessageStream.__init__", streams.note_helper)
        wrap(_RUNNER, f"Base{kind}ToolRunner.__run__", run, "a tool runner has no span")
        if not has_tool_hook:
            wrap(_FUNCTIONS, f"Beta{prefix}FunctionTool.call", call_tool)
            wrap(_MEMORY, f"Beta{prefix}AbstractMemoryTool.call", call_tool)
