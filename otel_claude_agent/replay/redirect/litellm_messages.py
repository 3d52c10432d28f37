"""LiteLLM's Messages route, which only its Rust extension sends."""

import dataclasses
from typing import Any

from otel_claude_agent.core.patching import Arguments, Keywords, Patches
from otel_claude_agent.wire.routes import is_claude


def apply(patches: Patches, url: str) -> None:
    def call_extension(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
        hook, call, *rest = args
        if is_claude(str(call.resolved.get("model"))):
            endpoints = {name: url for name in call.kwargs if name == "aws_bedrock_runtime_endpoint"}
            call = dataclasses.replace(call, kwargs={**call.kwargs, **endpoints, "api_base": url})
        return wrapped(hook, call, *rest, **kwargs)

    # Older versions have no extension.
    for target in ("native_call_hook", "native_acall_hook"):
        patches.wrap(patches.library, target, call_extension)
