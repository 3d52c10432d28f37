"""The `anthropic` SDK's clients, which would look for a key, an AWS signature or a Google token."""

from typing import Any

from otel_claude_agent.core.patching import Patches

_CLOUDS = ("Bedrock", "BedrockMantle", "Vertex", "AWS", "GoogleCloud")


def apply(patches: Patches, url: str) -> None:
    for prefix, skip in (("", _skip), ("Async", _skip_async)):
        for cloud in ("", "Foundry", *_CLOUDS):
            patches.wrap("anthropic", f"{prefix}Anthropic{cloud}._validate_headers", _skip)
        for cloud in _CLOUDS:
            patches.wrap("anthropic", f"{prefix}Anthropic{cloud}._prepare_request", skip)


def _skip(*_: Any) -> None:
    pass


async def _skip_async(*_: Any) -> None:
    pass
