"""Where spans come from: one package for each library that is traced.

Each has an `apply(patches)`, and is imported only once the program has imported its library. A wrapper
does nothing unless `genai.origin.traced_origin` says so, which lets an adapter or a `TraceContext` install
the patches without tracing the rest of the process.
"""

import importlib

from otel_claude_agent.core.patching import Patches


def _patches(library: str, package: str) -> Patches:
    return Patches(library, lambda patches: importlib.import_module(f"{__name__}.{package}").apply(patches))


_ALL = (
    _patches("anthropic", "anthropic_sdk"),
    _patches("claude_agent_sdk", "agent_sdk"),
    _patches("mcp.server.lowlevel.server", "mcp_server"),
)


def install() -> None:
    for patches in _ALL:
        patches.install()


def remove() -> None:
    for patches in _ALL:
        patches.remove()
