"""One tool loop's two requests in each format, and each way to send them."""

import asyncio
import contextlib
import json
from dataclasses import dataclass
from typing import Any

import anthropic
import boto3
import httpx
import httpx2
from botocore.config import Config

MODEL = "claude-sonnet-4-6"
ON_BEDROCK = f"global.anthropic.{MODEL}"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
MARKER = {"cache_control": {"type": "ephemeral"}}
CALL_ID, ARGUMENTS, RESULT = "toolu_1", {"city": "Oslo"}, "Sunny in Oslo"


def messages_body(system, with_result):
    use = {"type": "tool_use", "id": CALL_ID, "name": "weather", "input": ARGUMENTS}
    result = {"type": "tool_result", "tool_use_id": CALL_ID, "content": [{"type": "text", "text": RESULT}]}
    turn = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    return {
        "max_tokens": 100,
        "tools": [{"name": "weather", "input_schema": SCHEMA}],
        "system": [{"type": "text", "text": system, **MARKER}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Weather?"}]},
            *turn * with_result,
        ],
    }


def converse_body(system, with_result):
    use = {"toolUse": {"toolUseId": CALL_ID, "name": "weather", "input": ARGUMENTS}}
    result = {"toolResult": {"toolUseId": CALL_ID, "content": [{"text": RESULT}]}}
    turn = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    return {
        "inferenceConfig": {"maxTokens": 100},
        "toolConfig": {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": SCHEMA}}}]},
        "system": [{"text": system}, {"cachePoint": {"type": "default"}}],
        "messages": [{"role": "user", "content": [{"text": "Weather?"}]}, *turn * with_result],
    }


def chat_body(system, with_result):
    use = {
        "id": CALL_ID,
        "type": "function",
        "function": {"name": "weather", "arguments": json.dumps(ARGUMENTS)},
    }
    turn = [
        {"role": "assistant", "content": None, "tool_calls": [use]},
        {"role": "tool", "tool_call_id": CALL_ID, "content": RESULT},
    ]
    return {
        "max_tokens": 100,
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
        "messages": [
            {"role": "system", "content": [{"type": "text", "text": system, **MARKER}]},
            {"role": "user", "content": "Weather?"},
            *turn * with_result,
        ],
    }


def http_request(format, stream, system="Be brief.", with_result=False):
    """Its path and its body."""
    messages = messages_body(system, with_result)
    if format == "messages":
        return "/v1/messages", {"model": MODEL, **messages, "stream": stream}
    if format == "vertex":
        action = "streamRawPredict" if stream else "rawPredict"
        path = f"/v1/projects/p/locations/global/publishers/anthropic/models/{MODEL}:{action}"
        return path, {**messages, "stream": stream}
    if format == "invoke":
        action = "invoke-with-response-stream" if stream else "invoke"
        return f"/model/{ON_BEDROCK}/{action}", {"anthropic_version": "bedrock-2023-05-31", **messages}
    if format == "converse":
        return f"/model/{ON_BEDROCK}/converse{'-stream' * stream}", converse_body(system, with_result)
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    return "/v1/chat/completions", {**chat_body(system, with_result), "model": MODEL, **options}


def bedrock_client(url, attempts=1, key="scripted-id"):
    return _SESSION.client(
        "bedrock-runtime",
        region_name="us-east-1",
        endpoint_url=url,
        aws_access_key_id=key,
        aws_secret_access_key="scripted-secret",
        config=Config(retries={"total_max_attempts": attempts}, defaults_mode="legacy"),
    )


class _LazySession:
    """One session loads botocore's data once. It is made inside a test, where HOME is a scratch folder."""

    session = None

    def client(self, *args, **kwargs):
        self.session = self.session or boto3.Session()
        return self.session.client(*args, **kwargs)


_SESSION = _LazySession()


def call_bedrock(client, format, stream, **prompt):
    """The result as botocore gives it, unread."""
    _, body = http_request(format, stream, **prompt)
    if format == "converse":
        return (client.converse_stream if stream else client.converse)(modelId=ON_BEDROCK, **body)
    invoke = client.invoke_model_with_response_stream if stream else client.invoke_model
    return invoke(modelId=ON_BEDROCK, body=json.dumps(body))


@dataclass
class Way:
    client: str
    format: str
    stream: bool

    def __str__(self):
        return f"{self.client}-{self.format}{'-stream' * self.stream}"

    @property
    def model(self):
        return ON_BEDROCK if self.format in ("invoke", "converse") else MODEL

    def ask(self, url, **prompt) -> Any:
        """Send one request, and read its answer to the end."""
        if self.client == "boto3":
            result = call_bedrock(bedrock_client(url), self.format, self.stream, **prompt)
            answer = result.get("stream") or result.get("body") or result["output"]
            return list(answer) if self.stream else answer.read() if self.format == "invoke" else answer
        library = httpx2 if "httpx2" in self.client else httpx
        path, body = http_request(self.format, self.stream, **prompt)
        if self.client.startswith("async"):
            return asyncio.run(self._ask_async(library, url + path, body))
        with library.Client(verify=False) as client:
            if not self.stream:
                return client.post(url + path, json=body).content
            with client.stream("POST", url + path, json=body) as response:
                return b"".join(response.iter_bytes(50))

    async def _ask_async(self, library, url, body):
        async with library.AsyncClient(verify=False) as client:
            if not self.stream:
                return (await client.post(url, json=body)).content
            async with client.stream("POST", url, json=body) as response:
                return b"".join([chunk async for chunk in response.aiter_bytes()])

    def ask_despite_errors(self, url, **prompt):
        with contextlib.suppress(Exception):
            self.ask(url, **prompt)


_PAIRS = [
    *(("httpx", format) for format in ("messages", "vertex", "invoke", "converse", "chat")),
    ("httpx2", "chat"),
    ("async httpx", "converse"),
    ("async httpx2", "messages"),
    ("boto3", "invoke"),
    ("boto3", "converse"),
]
WAYS = [Way(client, format, stream) for client, format in _PAIRS for stream in (False, True)]
STREAMS = [way for way in WAYS if way.stream]


class SdkWay:
    """Like a `Way`, through the `anthropic` SDK."""

    format = "messages"
    ask_despite_errors = Way.ask_despite_errors

    def __init__(self, client, stream=False, model=MODEL, **settings):
        self.client, self.stream, self.model, self.settings = client, stream, model, settings

    def __str__(self):
        return self.client + "-stream" * self.stream

    def ask(self, url, system="Be brief."):
        client = getattr(anthropic, self.client)(base_url=url, **self.settings)
        body = {"model": self.model, **messages_body(system, False)}
        if self.client.startswith("Async"):
            return asyncio.run(client.messages.create(**body))
        if not self.stream:
            return client.messages.create(**body)
        with client.messages.stream(**body) as stream:
            return stream.get_final_message()


AWS = {"aws_access_key": "a", "aws_secret_key": "b", "aws_region": "us-east-1"}
EVERY_WAY = [
    SdkWay("Anthropic"),
    SdkWay("Anthropic", stream=True),
    SdkWay("AsyncAnthropic"),
    SdkWay("AnthropicBedrock", model=ON_BEDROCK, **AWS),
    SdkWay("AsyncAnthropicBedrock", model=ON_BEDROCK, **AWS),
    SdkWay("AnthropicVertex", region="global", project_id="p", access_token="c"),
    *WAYS,
]
