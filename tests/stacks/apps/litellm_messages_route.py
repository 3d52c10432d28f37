"""LiteLLM's Messages route, whole and streamed: to Anthropic, to Bedrock, and with the app's client."""

import asyncio
import functools
import itertools
import json

import litellm
from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler
from loops import block_of_events, messages_loop
from weather import MESSAGES_TOOLS, MODEL, ON_BEDROCK, URL


async def ask(options, stream, messages):
    reply = await litellm.anthropic.messages.acreate(
        max_tokens=99, messages=messages, tools=MESSAGES_TOOLS, api_base=URL, stream=stream, **options
    )
    if not stream:
        return reply["content"][0]
    lines = b"".join([chunk async for chunk in reply]).splitlines()
    return block_of_events([json.loads(line[5:]) for line in lines if line.startswith(b"data:")])


async def main():
    direct, client = {"model": f"anthropic/{MODEL}"}, AsyncHTTPHandler()
    targets = (direct, {"model": f"bedrock/{ON_BEDROCK}"}, {**direct, "client": client})
    for way in itertools.product(targets, (False, True)):
        await messages_loop(functools.partial(ask, *way))
    await client.close()


asyncio.run(main())
