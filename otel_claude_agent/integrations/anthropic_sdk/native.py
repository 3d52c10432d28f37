"""Keep the SDK's own tracing out of the calls that we trace."""

from typing import Any

from otel_claude_agent.core.patching import Arguments, Keywords
from otel_claude_agent.integrations.anthropic_sdk.exchange import MESSAGES_URLS
from otel_claude_agent.tracing.origin import is_tracing


def skip_span(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    return None if _is_ours(args[2] if len(args) > 2 else kwargs.get("options")) else wrapped(*args, **kwargs)


def skip_layer(wrapped: Any, client: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Do what `request` does without a span, and save it the work of preparing for one."""
    if len(args) == 2 and _is_ours(args[1]):
        return client._request(args[0], client._copy_and_prepare(args[1]), **kwargs)
    return wrapped(*args, **kwargs)


async def skip_layer_async(wrapped: Any, client: Any, args: Arguments, kwargs: Keywords) -> Any:
    # On a client's first call, `request` also looks up the platform.
    if len(args) == 2 and _is_ours(args[1]) and client._platform is not None:
        return await client._request(args[0], await client._copy_and_prepare(args[1]), **kwargs)
    return await wrapped(*args, **kwargs)


def _is_ours(options: Any) -> bool:
    return getattr(options, "url", None) in MESSAGES_URLS and is_tracing()
