"""A whole request or answer of any format, in the Messages API's form."""

from collections.abc import Mapping
from typing import Any

from otel_claude_agent.wire import chat_completions, converse
from otel_claude_agent.wire.routes import CHAT_COMPLETIONS, CONVERSE


def request_of(format: str, body: Mapping[str, Any]) -> Mapping[str, Any]:
    if format == CONVERSE:
        return converse.request_of(body)
    return chat_completions.request_of(body) if format == CHAT_COMPLETIONS else body


def message_of(format: str, body: Mapping[str, Any]) -> Mapping[str, Any]:
    if format == CONVERSE:
        return converse.message_of(body)
    return chat_completions.message_of(body) if format == CHAT_COMPLETIONS else body
