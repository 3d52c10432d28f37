"""LiteLLM's completions: to Anthropic, to Bedrock and to a gateway; sync and async; whole and streamed."""

import asyncio
import functools
import itertools

import litellm
from loops import chat_loop
from weather import CHAT_TOOLS, MODEL, ON_BEDROCK, URL


async def ask(model, is_async, stream, messages):
    request = {
        "model": model,
        "messages": messages,
        "tools": CHAT_TOOLS,
        "api_base": URL,
        "api_key": "scripted-key",
    }
    if model.startswith("bedrock"):
        del request["api_key"]
    if stream:
        request |= {"stream": True, "stream_options": {"include_usage": True}}
    reply = await litellm.acompletion(**request) if is_async else litellm.completion(**request)
    if stream:
        reply = litellm.stream_chunk_builder([chunk async for chunk in reply] if is_async else list(reply))
    return reply.choices[0].message


async def main():
    models = (f"anthropic/{MODEL}", f"bedrock/{ON_BEDROCK}", f"litellm_proxy/{MODEL}")
    for way in itertools.product(models, (False, True), (False, True)):
        await chat_loop(functools.partial(ask, *way))


asyncio.run(main())
