"""A hand-written tool loop in each format. `ask` is a coroutine function from the messages to the reply."""

import json

from weather import QUESTION, get_weather


async def messages_loop(ask):
    messages = [{"role": "user", "content": QUESTION}]
    while (block := await ask(messages))["type"] == "tool_use":
        result = {"type": "tool_result", "tool_use_id": block["id"], "content": get_weather(**block["input"])}
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]
    print(block["text"])


async def converse_loop(ask):
    messages = [{"role": "user", "content": [{"text": QUESTION}]}]
    while use := (block := await ask(messages)).get("toolUse"):
        result = {
            "toolResult": {"toolUseId": use["toolUseId"], "content": [{"text": get_weather(**use["input"])}]}
        }
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]
    print(block["text"])


async def chat_loop(ask):
    messages = [{"role": "user", "content": QUESTION}]
    while (reply := await ask(messages)).tool_calls:
        [call] = reply.tool_calls
        function = {"name": call.function.name, "arguments": call.function.arguments}
        messages += [
            {"role": "assistant", "tool_calls": [{"id": call.id, "type": "function", "function": function}]},
            {
                "role": "tool",
                "tool_call_id": call.id,
                "content": get_weather(**json.loads(function["arguments"])),
            },
        ]
    print(reply.content)


def block_of_events(events):
    """The one block of a Messages stream."""
    block = next(event["content_block"] for event in events if event["type"] == "content_block_start")
    deltas = [event["delta"] for event in events if event["type"] == "content_block_delta"]
    joined = "".join(delta.get("text", delta.get("partial_json")) for delta in deltas)
    return {**block, "text": joined} if block["type"] == "text" else {**block, "input": json.loads(joined)}


def block_of_converse_events(events):
    starts = [event["contentBlockStart"]["start"] for event in events if "contentBlockStart" in event]
    deltas = [event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event]
    if not starts:
        return {"text": "".join(delta["text"] for delta in deltas)}
    arguments = json.loads("".join(delta["toolUse"]["input"] for delta in deltas))
    return {"toolUse": {**starts[0]["toolUse"], "input": arguments}}
