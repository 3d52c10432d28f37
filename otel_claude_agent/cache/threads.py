"""What the server holds of a thread after a turn, which the next request leaves out."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from otel_claude_agent.cache.prompt import Block, Prompt
from otel_claude_agent.cache.reading import with_message
from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.records import ModelResponse

_USUAL_BYTES_PER_TOKEN = 4


def with_reply(prompt: Prompt, response: ModelResponse) -> Prompt:
    """The prompt, followed by the reply to it."""
    content = msgspec.to_builtins(response.content, enc_hook=lambda block: dict(fields_of(block)))
    messages = with_message(prompt.messages, {"role": "assistant", "content": list(content)})
    output_tokens = response.usage.output_tokens or 0 if response.usage else 0
    reply_bytes = messages.size_bytes - prompt.messages.size_bytes
    if reply_bytes <= output_tokens:
        # No text is that dense. A stream's text is not kept, so one block of its length stands in for it.
        size_bytes = max(output_tokens * _USUAL_BYTES_PER_TOKEN - reply_bytes, 1)
        text = Block("assistant", None, size_bytes, hash(response.id) % 2**64)
        messages = messages.extend(text, 0 if reply_bytes else 1)
    return replace(prompt, messages=messages)
