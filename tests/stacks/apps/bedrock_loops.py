"""Bedrock's four operations, through the library that the argument names: boto3, aioboto3 or aiobotocore."""

import asyncio
import importlib
import inspect
import json
import sys

from loops import block_of_converse_events, block_of_events, converse_loop, messages_loop
from weather import MESSAGES_TOOLS, ON_BEDROCK, SCHEMA

CONVERSE = {
    "modelId": ON_BEDROCK,
    "toolConfig": {"tools": [{"toolSpec": {"name": "get_weather", "inputSchema": {"json": SCHEMA}}}]},
}


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def listed(events):
    return [event async for event in events] if hasattr(events, "__aiter__") else list(events)


def invocation(messages):
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 99, "tools": MESSAGES_TOOLS}
    return {"modelId": ON_BEDROCK, "body": json.dumps({**body, "messages": messages})}


async def run_all(client):
    async def converse(messages):
        result = await settled(client.converse(messages=messages, **CONVERSE))
        return result["output"]["message"]["content"][0]

    async def converse_stream(messages):
        result = await settled(client.converse_stream(messages=messages, **CONVERSE))
        return block_of_converse_events(await listed(result["stream"]))

    async def invoke(messages):
        result = await settled(client.invoke_model(**invocation(messages)))
        return json.loads(await settled(result["body"].read()))["content"][0]

    async def invoke_stream(messages):
        result = await settled(client.invoke_model_with_response_stream(**invocation(messages)))
        return block_of_events(
            [json.loads(event["chunk"]["bytes"]) for event in await listed(result["body"])]
        )

    await converse_loop(converse)
    await converse_loop(converse_stream)
    await messages_loop(invoke)
    await messages_loop(invoke_stream)


async def main(library):
    if library == "aiobotocore":
        client = importlib.import_module("aiobotocore.session").get_session().create_client("bedrock-runtime")
    else:
        client = importlib.import_module(library).Session().client("bedrock-runtime")
    if library == "boto3":
        await run_all(client)
        return
    async with client as entered:
        await run_all(entered)


asyncio.run(main(sys.argv[1]))
