"""Spares the SDK's clients their credentials while a redirect is on. httpx's redirect moves the request.

| Private part, of each client class | Without it |
|---|---|
| `_validate_headers` | The client asks for a key |
| `_prepare_request` | A cloud's client looks for an AWS signature or a Google token |
"""

from typing import Any

from otel_claude_agent.control.policies import redirect_url
from otel_claude_agent.core.patching import Arguments, Keywords, Patches

_CLOUDS = ("Bedrock", "BedrockMantle", "Vertex", "AWS", "GoogleCloud")


def apply(patches: Patches) -> None:
    for prefix, skip in (("", _skip_if_redirected), ("Async", _skip_if_redirected_async)):
        for cloud in ("", "Foundry", *_CLOUDS):
            patches.wrap("anthropic", f"{prefix}Anthropic{cloud}._validate_headers", _skip_if_redirected)
        for cloud in _CLOUDS:
            patches.wrap("anthropic", f"{prefix}Anthropic{cloud}._prepare_request", skip)


def _skip_if_redirected(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    return None if redirect_url() else wrapped(*args, **kwargs)


async def _skip_if_redirected_async(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    return None if redirect_url() else await wrapped(*args, **kwargs)
