"""The `anthropic` SDK. Every private part of it that we wrap is named here, with the wrapper that it gets."""

from otel_claude_agent.core.patching import Patches, lookup, unpatched

CLIENT = "anthropic._base_client"
_STREAMING = "anthropic._streaming"
_HELPERS = "anthropic.lib.streaming"
_RUNNER = "anthropic.lib.tools._beta_runner"
_SESSION_RUNNER = "anthropic.lib.tools._beta_session_runner"
_FUNCTIONS = "anthropic.lib.tools._beta_functions"
_MEMORY = "anthropic.lib.tools._beta_builtin_memory_tool"

# We run in place of these two methods, as long as their code names nothing that we do not know of.
_NAMES_IN_STREAM_LOOP = {"_iterator", "_observer", "item"}
_NAMES_IN_REQUEST = {
    *("_copy_and_prepare", "_request", "_platform", "asyncify", "get_platform"),
    *("_tracer", "_open_telemetry", "_otel", "api_call_start_attributes", "records_content", "base_url"),
    *("start_api_call_span", "finish_api_call_span", "_finish_api_call_span", "APICall", "ApiCall", "result"),
    *("time", "time_ns", "trace", "use_span", "BaseException"),
}


def apply(patches: Patches) -> None:
    def wrap(module: str, target: str, wrapper: str, without_it: str | None = None) -> bool:
        return patches.wrap(module, target, f"{__name__}.{wrapper}", without_it=without_it)

    # From 1.14 the SDK traces itself in `request`, above `_request`.
    traces_itself = lookup(CLIENT, "SyncAPIClient._request") is not None
    if traces_itself:
        wrap(CLIENT, "start_api_call_span", "native.skip_span", "calls may show twice")
        wrap(CLIENT, "resolve_open_telemetry", "clients.note_opt_out")
        wrap(_RUNNER, "start_tool_runner_span", "runner.skip_native_span", "a tool runner may show twice")
    has_tool_hook = wrap(_RUNNER, "tool_use_span", "runner.tool_span")
    if has_tool_hook:
        patches.after_import(
            _SESSION_RUNNER, lambda: wrap(_SESSION_RUNNER, "tool_use_span", "runner.tool_span")
        )

    for kind, prefix, suffix in (("Sync", "", ""), ("Async", "Async", "_async")):
        client, late = f"{kind}APIClient", "the span of a closed stream ends late"
        if traces_itself:
            wrap(CLIENT, f"{client}._request", f"requests.send{suffix}")
            if _uses_only(_NAMES_IN_REQUEST, CLIENT, client, "request"):
                wrap(CLIENT, f"{client}.request", f"native.skip_layer{suffix}")
        else:
            wrap(CLIENT, f"{client}.request", f"requests.send_unprepared{suffix}", "calls are not traced")
        wrap(CLIENT, f"{client}._process_response", "exchange.note_response", "misses go unexplained")
        wrap(CLIENT, f"{client}._sleep_for_retry", "exchange.note_retry", "retries are not shown")
        wrap(_STREAMING, f"{prefix}Stream.__init__", "streams.note_parsed")
        loop = "__aiter__" if prefix else "__iter__"
        if _uses_only(_NAMES_IN_STREAM_LOOP, _STREAMING, f"{prefix}Stream", loop):
            wrap(_STREAMING, f"{prefix}Stream.{loop}", "streams.iterate")
        wrap(_STREAMING, f"{prefix}Stream.close", "streams.note_closed", late)
        wrap("anthropic._response", f"{prefix}APIResponse.close", "streams.note_closed", late)
        wrap(f"{_HELPERS}._messages", f"{prefix}MessageStream.__init__", "streams.note_helper")
        wrap(f"{_HELPERS}._beta_messages", f"Beta{prefix}MessageStream.__init__", "streams.note_helper")
        wrap(_RUNNER, f"Base{kind}ToolRunner.__run__", f"runner.run{suffix}", "a tool runner has no span")
        if not has_tool_hook:
            wrap(_FUNCTIONS, f"Beta{prefix}FunctionTool.call", f"runner.call_tool{suffix}")
            wrap(_MEMORY, f"Beta{prefix}AbstractMemoryTool.call", f"runner.call_tool{suffix}")


def _uses_only(names: set[str], module: str, class_name: str, method_name: str) -> bool:
    owner = lookup(module, class_name)
    method = unpatched(owner, method_name) if owner else None
    return method is not None and names.issuperset(method.__code__.co_names)
