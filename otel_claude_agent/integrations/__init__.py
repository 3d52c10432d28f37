"""Where records come from: one module or package for each library that is traced.

Each has an `apply(patches)`, and is imported only once the program has imported its library. A wrapper
does nothing unless `tracing.origin.traced_origin` says so, which lets an adapter or a `TraceContext` install
the patches without tracing the rest of the process.
"""

import importlib

from otel_claude_agent.core.patching import Patches

LIBRARIES = {
    "anthropic": "anthropic_sdk",
    "claude_agent_sdk": "agent_sdk",
    "mcp.server.lowlevel.server": "mcp_server",
}
"""Each module of another library, with the integration that wraps it."""

GENERAL_CLIENTS = {
    "httpx": "http.httpx_clients",
    "httpx2": "http.httpx_clients",
    "dspy._vendor.lm15.transports": "http.dspy_transport",
    "dspy": "dspy_react",
    "litellm.messages.dispatch": "http.litellm_messages",
    "botocore.client": "bedrock",
    "aiobotocore.client": "bedrock",
}
"""The same for libraries whose import says nothing of Claude. Their wrappers load the tracing on demand."""

UNCOVERED_CLIENTS = (
    "requests",
    "aiohttp",
    "urllib.request",
    "niquests",
    "pycurl",
    "curl_cffi",
    "tornado.httpclient",
)
"""A call that a program sends with one of these itself is not seen."""


def _patches(library: str, package: str) -> Patches:
    return Patches(library, lambda patches: importlib.import_module(f"{__name__}.{package}").apply(patches))


_ALL = [_patches(*each) for each in (LIBRARIES | GENERAL_CLIENTS).items()]
_is_kept = False


def install(*, keep: bool = False) -> None:
    """With `keep`, for a user that has no end, the patches stay when the last `Tracing` closes."""
    global _is_kept
    _is_kept |= keep
    for patches in _ALL:
        patches.install()


def remove(*, also_if_kept: bool = False) -> None:
    global _is_kept
    if also_if_kept or not _is_kept:
        _is_kept = False
        for patches in _ALL:
            patches.remove()
