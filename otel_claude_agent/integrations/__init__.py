"""The clients: one module or package for each library that is traced or controlled, and the one patch table.

Each has an `apply(patches)`, and is imported only once the program has imported its library. A wrapper does
nothing unless its call is traced or a policy is on. That lets an adapter, a `TraceContext` or a budget
install the patches without tracing the rest of the process.
"""

import contextlib
import importlib
import threading
from collections.abc import Iterator
from typing import NamedTuple

from otel_claude_agent.control import policies
from otel_claude_agent.control.policies import Policy, Redirect
from otel_claude_agent.core.patching import Patches


class _Library(NamedTuple):
    """A module of another library, and the modules of this package that patch it."""

    name: str
    integration: str | None
    """Traces its calls, and shows them to the policies."""
    control: str | None = None
    """Further patches that only a policy or a redirect needs. Without one, they are not installed."""
    is_general: bool = True
    """Whether its import says nothing of Claude. Its wrappers then load the tracing on demand."""


_TABLE = (
    _Library("anthropic", "anthropic_sdk", "anthropic_sdk.redirect", is_general=False),
    _Library("claude_agent_sdk", "agent_sdk", is_general=False),
    _Library("mcp.server.lowlevel.server", "mcp_server", is_general=False),
    _Library("httpx", "http.httpx_clients", "http.httpx_redirect"),
    _Library("httpx2", "http.httpx_clients", "http.httpx_redirect"),
    _Library("dspy._vendor.lm15.transports", "http.dspy_transport"),
    _Library("dspy", "dspy_react", "http.refusals"),
    _Library("litellm.messages.dispatch", "http.litellm_messages"),
    _Library("litellm", None, "http.refusals"),
    _Library("openai", None, "http.refusals"),
    _Library("botocore.client", "bedrock", "bedrock.redirect"),
    _Library("aiobotocore.client", "bedrock", "bedrock.redirect"),
    _Library("pydantic_ai.agent", "framework_entries"),
    _Library("strands.agent.agent", "framework_entries"),
    _Library("agents.run", "framework_entries"),
    _Library("langchain_core.language_models.chat_models", "framework_entries"),
    _Library("langchain_core.runnables.base", "framework_entries"),
    _Library("langgraph.pregel.main", "framework_entries"),
)

LIBRARIES = tuple(library.name for library in _TABLE if not library.is_general)
"""The modules whose import shows that a process works with Claude."""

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


def _patches(library: str, module: str) -> Patches:
    return Patches(library, lambda patches: importlib.import_module(f"{__name__}.{module}").apply(patches))


_INTEGRATIONS = [_patches(each.name, each.integration) for each in _TABLE if each.integration]
_CONTROLS = [_patches(each.name, each.control) for each in _TABLE if each.control]

_lock = threading.RLock()
_is_traced = False
_is_kept = False
_open_policies = 0


def install(*, keep: bool = False) -> None:
    """Patch the libraries for tracing. With `keep`, the patches stay when the last `Tracing` closes."""
    global _is_kept, _is_traced
    _is_kept |= keep
    _is_traced |= not keep
    for patches in _INTEGRATIONS:
        patches.install()


def remove(*, also_if_kept: bool = False) -> None:
    """Tracing is over. The patches stay for as long as a policy needs them."""
    global _is_kept, _is_traced
    _is_traced = False
    _is_kept &= not also_if_kept
    _remove_unused()


def enforce(policy: Policy | Redirect) -> contextlib.ExitStack:
    """Turn a policy or a redirect on for the whole process. It needs no tracing.

    To turn it off, close what this returns, or use that in a `with` block.
    """
    undo = _patch_for_control()
    policies.add(policy)
    undo.callback(policies.remove, policy)
    return undo


@contextlib.contextmanager
def enforce_in_block(policy: Policy) -> Iterator[None]:
    """Turn a policy on for the calls of this thread or task, and of the tasks that it starts in the block."""
    # Such a task may outlive the block.
    install(keep=True)
    with _patch_for_control(), policies.in_block(policy):
        yield


def _patch_for_control() -> contextlib.ExitStack:
    undo = contextlib.ExitStack()
    _count_policies(+1)
    undo.callback(_count_policies, -1)
    for patches in (*_INTEGRATIONS, *_CONTROLS):
        patches.install()
    return undo


def _count_policies(change: int) -> None:
    global _open_policies
    with _lock:
        _open_policies += change
        _remove_unused()


def _remove_unused() -> None:
    with _lock:
        if not (_is_traced or _is_kept or _open_policies):
            for patches in (*_CONTROLS, *_INTEGRATIONS):
                patches.remove()
