"""What the clients' redirects share: which requests are for Claude, and what the other server may say."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, TypedDict, cast

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.wire.routes import Route, is_claude, is_claude_call, may_call_claude

NO_ANSWER_HEADER = "otel-claude-no-answer"
"""On a response that stands for a timeout, or for a lost connection if its value is `DISCONNECTED`."""
DISCONNECTED = "connection"
DUMMY_KEY = "replay-needs-no-key"
NOT_REDIRECTED = "its calls may not reach the replay"


class _Naming(TypedDict, total=False):
    """The fields of a body that tell whether its model is Claude."""

    model: Any
    anthropic_version: Any


def is_for_claude(route: Route | None, content: bytes) -> bool:
    """Whether the request is one that would be traced, and so one that a tape holds."""
    if route is None or not may_call_claude(route, content):
        return False
    if route.model and is_claude(route.model):
        return True
    # Every process that imports a general client loads this module, and few of them ever get here.
    import msgspec

    from otel_claude_agent.wire.framing import parse_json

    try:
        # Most of a body is its messages, and this skips them.
        body = msgspec.json.decode(content, type=_Naming)
    except (ValueError, RecursionError):
        body = cast(_Naming, fields_of(parse_json(content)))
    model = route.model or text_of(body.get("model")) or ""
    return is_claude_call(route, model, body)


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
