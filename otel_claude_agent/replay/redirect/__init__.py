"""Sends a program's calls to the replay, whatever URL its clients have, and spares them their credentials.

It works below the integrations, so a span still names the endpoint that the program chose. Every Python of a
replay loads this module, so it imports little.

| Private part | Of | Without it |
|---|---|---|
| `Client._transport_for_url` | httpx, httpx2 | A warning; only `ANTHROPIC_BASE_URL` leads to the replay |
| `_validate_headers`, `_prepare_request` | anthropic's clients | The client asks for its credentials |
| The transports' `stream`, `_do_stream` and `proxy_route_for` | DSPy | The same as for httpx |
| `messages.dispatch.native_call_hook`, `native_acall_hook` | LiteLLM | Nothing: it has no extension |
| `SubprocessCLITransport._build_command` | claude_agent_sdk | A warning; a URL in settings would win |
"""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Mapping

from otel_claude_agent.core.patching import Patches
from otel_claude_agent.replay.redirect.barrier import lower_barrier, raise_barrier

NO_ANSWER_HEADER = "otel-claude-no-answer"
"""On a response that stands for a timeout or a lost connection."""
DUMMY_KEY = "replay-needs-no-key"
NOT_REDIRECTED = "its calls may not reach the replay"

_LIBRARIES = {
    "httpx": "clients:patch_httpx",
    "httpx2": "clients:patch_httpx",
    "anthropic": "clients:patch_anthropic",
    "botocore.signers": "clients:patch_botocore",
    "aiobotocore.signers": "clients:patch_botocore",
    "dspy._vendor.lm15.transports": "clients:patch_dspy",
    "litellm.messages.dispatch": "clients:patch_litellm",
    "claude_agent_sdk": "agent:patch_agent",
}


class Redirection:
    """In effect until it is closed."""

    def __init__(self, url: str) -> None:
        def patches_for(library: str, function: str) -> Patches:
            return Patches(library, lambda it: pkgutil.resolve_name(f"{__name__}.{function}")(it, url))

        self._patches = [patches_for(*each) for each in _LIBRARIES.items()]
        for patches in self._patches:
            patches.install()
        self._url = url
        raise_barrier(url)

    def close(self) -> None:
        lower_barrier(self._url)
        for patches in self._patches:
            patches.remove()


def environment_for(url: str, inherited: Mapping[str, str] = os.environ) -> dict[str, str]:
    """For clients that cannot be patched, such as the Claude CLI, and those that demand a key when made."""
    unproxied = ",".join(filter(None, (inherited.get("no_proxy") or inherited.get("NO_PROXY"), "127.0.0.1")))
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": inherited.get("ANTHROPIC_API_KEY") or DUMMY_KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        # Where LiteLLM has the choice, it then sends through httpx and not through its Rust extension.
        "LITELLM_RUST": "0",
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "*" if unproxied.startswith("*,") else unproxied),
    }
