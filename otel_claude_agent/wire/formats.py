"""A whole request or answer of any format, in the Messages API's form."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from otel_claude_agent.wire import chat_completions, converse
from otel_claude_agent.wire.routes import CHAT_COMPLETIONS, CONVERSE

_encode = msgspec.json.Encoder(enc_hook=str).encode


def compact_body(params: Mapping[str, Any]) -> bytes:
    """A request as the `anthropic` SDK would send it, which is how the describer reads one."""
    try:
        return _encode(params)
    except (TypeError, ValueError, OverflowError):
        # Half a surrogate pair, or a key that is no text.
        text = json.dumps(params, ensure_ascii=False, separators=(",", ":"), default=str)
        return text.encode(errors="surrogatepass")


def request_of(format: str, body: Mapping[str, Any]) -> Mapping[str, Any]:
    if format == CONVERSE:
        return converse.request_of(body)
    return chat_completions.request_of(body) if format == CHAT_COMPLETIONS else body


def message_of(format: str, body: Mapping[str, Any]) -> Mapping[str, Any]:
    if format == CONVERSE:
        return converse.message_of(body)
    return chat_completions.message_of(body) if format == CHAT_COMPLETIONS else body
