"""Real clients that get their answers from memory."""

import json
from collections import deque
from io import BytesIO
from typing import Any

from benchmarks.overhead.subjects import BASE_URL

Answer = tuple[dict[str, str], bytes]
"""The headers and the body."""


def as_answer(reply: dict[str, Any]) -> Answer:
    return {"content-type": "application/json", "request-id": "req_1"}, json.dumps(reply).encode()


def anthropic_client(answers: deque[Answer], *, is_async: bool, sdk_tracing: bool) -> Any:
    import anthropic
    import httpx2

    http_client = _http_client(httpx2, answers, is_async=is_async)
    options = {} if sdk_tracing else {"open_telemetry": False}
    return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(http_client=http_client, **options)


def httpx_client(answers: deque[Answer], *, is_async: bool, sdk_tracing: bool) -> Any:
    import httpx

    return _http_client(httpx, answers, is_async=is_async)


def boto3_client(answers: deque[Answer], *, is_async: bool, sdk_tracing: bool) -> Any:
    import boto3
    from botocore.awsrequest import AWSResponse
    from urllib3 import HTTPResponse

    def answer(request: Any, **_: Any) -> AWSResponse:
        headers, body = answers.popleft()
        return AWSResponse(request.url, 200, headers, HTTPResponse(BytesIO(body), preload_content=False))

    session = boto3.Session("dummy", "dummy", region_name="us-east-1")
    client = session.client("bedrock-runtime", endpoint_url=BASE_URL)
    client.meta.events.register("before-send", answer)
    return client


def _http_client(library: Any, answers: deque[Answer], *, is_async: bool) -> Any:
    def answer(request: Any) -> Any:
        headers, body = answers.popleft()
        return library.Response(200, headers=headers, stream=library.ByteStream(body))

    return (library.AsyncClient if is_async else library.Client)(transport=library.MockTransport(answer))


CLIENTS = {"anthropic": anthropic_client, "boto3": boto3_client, "httpx": httpx_client}
