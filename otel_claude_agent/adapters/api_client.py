"""Sends one request to the Messages API."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
import os
import threading
from typing import Any

import anthropic

from otel_claude_agent.adapters import background, errors, models
from otel_claude_agent.adapters.call import ChatCall
from otel_claude_agent.adapters.errors import UnsupportedFeatureError
from otel_claude_agent.adapters.messages import Json
from otel_claude_agent.adapters.reply import Charge, UsageReader, charge_for
from otel_claude_agent.core.errors import RequestRefusedError
from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.records import ModelRequest, ModelResponse
from otel_claude_agent.integrations.anthropic_sdk.clients import profile_of
from otel_claude_agent.wire.messages import read_message

_STREAM_ERROR_STATUS = {"rate_limit_error": 429, "invalid_request_error": 400, "overloaded_error": 529}
_NO_CREDENTIALS = "Could not resolve authentication method"

_clients_of_parent_processes: list[Any] = []
"""Never closed or dropped, which would disturb the connections that the parent is still using."""


class ApiClient:
    """Streams one request through an `anthropic` client, sync or async, and names what went wrong."""

    def __init__(self, client: Any, max_retries: int | None) -> None:
        self._is_own = client is None
        if client is None:
            client = anthropic.AsyncAnthropic(
                max_retries=models.DEFAULT_MAX_RETRIES if max_retries is None else max_retries
            )
        elif max_retries is not None:
            raise UnsupportedFeatureError("a client brings its own max_retries: set it there")
        self.client: Any = client
        self.endpoint = profile_of(client).endpoint
        self._pid = os.getpid()

    async def send(self, request: Json, call: ChatCall) -> tuple[Any, Charge]:
        """The whole message and its cost. Its text goes to the caller as it arrives."""
        self._leave_the_parents_connections()
        answer = _Answer(call)
        try:
            await self._dispatch(_as_keywords(request), answer, call.caller_loop)
        except RequestRefusedError:
            raise
        except Exception as error:
            raise self._typed(error) from error
        if answer.message is None or answer.message.stop_reason is None:
            raise errors.ChatModelError("the API's stream ended before the answer did")
        asked = ModelRequest(request["model"], request, self.endpoint)
        return answer.message, charge_for(asked, answer.response())

    async def close(self) -> None:
        if self._is_own:
            self._leave_the_parents_connections()
            await self.client.close()

    def _leave_the_parents_connections(self) -> None:
        """After a fork, two processes on one connection would read each other's answers."""
        if self._is_own and self._pid != os.getpid():
            _clients_of_parent_processes.append(self.client)
            self.client = self.client.copy(http_client=anthropic.DefaultAsyncHttpxClient())
            self._pid = os.getpid()

    async def _dispatch(
        self, keywords: Json, answer: _Answer, caller_loop: asyncio.AbstractEventLoop | None
    ) -> None:
        if not inspect.iscoroutinefunction(self.client.close):
            await self._read_on_thread(keywords, answer)
        elif self._is_own or caller_loop is None:
            await self._read(keywords, answer)
        else:
            # The caller may use its client too, and connections are tied to the loop that opened them.
            await background.Job(lambda: self._read(keywords, answer), caller_loop).outcome()

    async def _read(self, keywords: Json, answer: _Answer) -> None:
        if _is_pre_warming(keywords):
            answer.read_whole(await self.client.messages.create(**keywords))
            return
        async with self.client.messages.stream(**keywords) as stream:
            async for event in stream:
                answer.read(event)

    async def _read_on_thread(self, keywords: Json, answer: _Answer) -> None:
        stopped = threading.Event()

        def read() -> None:
            if _is_pre_warming(keywords):
                answer.read_whole(self.client.messages.create(**keywords))
                return
            with self.client.messages.stream(**keywords) as stream:
                for event in stream:
                    if stopped.is_set():
                        break
                    answer.read(event)

        try:
            await background.run_blocking(read, contextvars.copy_context())
        except asyncio.CancelledError:
            stopped.set()
            raise

    def _typed(self, error: Exception) -> errors.ChatModelError:
        if isinstance(error, anthropic.APIStatusError):
            reported = fields_of(fields_of(error.body).get("error"))
            status = error.status_code
            if status < 400:
                status = _STREAM_ERROR_STATUS.get(str(reported.get("type")), 500)
            said = text_of(reported.get("message")) or error.message
            return errors.error_for_status(status, f"the API answered {status}: {said}")
        if isinstance(error, anthropic.APITimeoutError):
            return errors.ChatTimeoutError("the API did not answer in time")
        if isinstance(error, anthropic.APIConnectionError):
            return errors.ChatModelError(f"cannot reach the API at {self.client.base_url.netloc.decode()}")
        if _NO_CREDENTIALS in str(error):
            return errors.AuthenticationError("there is no API key; set ANTHROPIC_API_KEY")
        return errors.ChatModelError(f"the request failed: {type(error).__name__}: {error}")


class _Answer:
    """Gathers one answer, and hands its text to the caller as it arrives."""

    def __init__(self, call: ChatCall) -> None:
        self._call = call
        self._usage = UsageReader()
        self._is_streamed = True
        self.message: Any = None

    def read(self, event: Any) -> None:
        if event.type == "text":
            self._call.emit(event.text)
        elif event.type == "message_stop":
            self.message = event.message
        else:
            self._usage.read(event)

    def read_whole(self, message: Any) -> None:
        self.message, self._is_streamed = message, False

    def response(self) -> ModelResponse:
        return self._usage.response() if self._is_streamed else read_message(fields_of(self.message))


def _is_pre_warming(keywords: Json) -> bool:
    """Whether the call only writes to the cache, in which case the API refuses to stream."""
    return keywords.get("max_tokens") == 0


@functools.cache
def sdk_parameters() -> frozenset[str]:
    return frozenset(inspect.signature(anthropic.resources.Messages.stream).parameters) - {"self"}


def _as_keywords(request: Json) -> Json:
    """What the installed SDK has no keyword for goes into the body as it is."""
    keywords = {name: value for name, value in request.items() if name in sdk_parameters()}
    if extra := {name: value for name, value in request.items() if name not in keywords}:
        keywords["extra_body"] = extra
    return keywords
