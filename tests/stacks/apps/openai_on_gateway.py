"""The openai SDK on an endpoint that serves Claude: sync and async, whole and streamed."""

import asyncio

import openai
from loops import chat_loop
from weather import CHAT_TOOLS, MODEL, URL

REQUEST = {"model": MODEL, "tools": CHAT_TOOLS}
STREAMED = {**REQUEST, "stream_options": {"include_usage": True}}
sync, other = (
    kind(base_url=f"{URL}/v1", api_key="scripted-key") for kind in (openai.OpenAI, openai.AsyncOpenAI)
)


async def whole(messages):
    return sync.chat.completions.create(messages=messages, **REQUEST).choices[0].message


async def streamed(messages):
    with sync.chat.completions.stream(messages=messages, **STREAMED) as stream:
        return stream.get_final_completion().choices[0].message


async def whole_async(messages):
    return (await other.chat.completions.create(messages=messages, **REQUEST)).choices[0].message


async def streamed_async(messages):
    async with other.chat.completions.stream(messages=messages, **STREAMED) as stream:
        return (await stream.get_final_completion()).choices[0].message


async def main():
    async with other:
        for ask in (whole, streamed, whole_async, streamed_async):
            await chat_loop(ask)


asyncio.run(main())
