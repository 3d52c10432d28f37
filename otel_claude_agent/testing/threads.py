"""Conversations that the API holds, so that a request carries only its new messages."""

from otel_claude_agent.testing.script import Json


class Threads:
    def __init__(self) -> None:
        self._after_message: dict[str, Json] = {}

    def whole_prompt(self, body: Json) -> Json:
        earlier = self._after_message.get((body.get("thread") or {}).get("previous_message_id", ""))
        if earlier is None:
            return body
        return {**earlier, **body, "messages": [*earlier["messages"], *body["messages"]]}

    def keep(self, prompt: Json, message: Json) -> None:
        if prompt.get("thread"):
            reply = {"role": "assistant", "content": message["content"]}
            self._after_message[message["id"]] = {
                **prompt,
                "messages": [*map(_unmarked, prompt["messages"]), reply],
            }


def _unmarked(message: Json) -> Json:
    if isinstance(message["content"], str):
        return message
    return {**message, "content": [{**block, "cache_control": None} for block in message["content"]]}
