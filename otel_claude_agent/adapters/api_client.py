"""Streams one request through an `anthropic` client, sync or async, and names what went wrong."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
import threading
from typing import Any

import anthropic

from otel_claude_agent.adapters import background, defaults, errors
from otel_claude_agent.adapters.call import Call
from otel_claude_agent.adapters.messages import Json
from otel_claude_agent.core.fields import fields_of, text_of

_STREAM_ERROR_STATUS = {"rate_limit_error": 429, "invalid_request_error": 400, "overloaded_error": 529}
_NO_CREDENTIALS = "Could not resolve authentication method"


class ApiClient:
    def __init__(self, client: Any, max_retries: int | None) -> None:
        self._is_own = client is None
        if client is None:
            client = anthropic.AsyncAnthropic(
                max_retries=defaults.MAX_RETRIES if max_retries is None else max_retries
            )
        elif max_retries is not None:
            raise errors.UnsupportedFeatureError("a client brings its own max_retries: set it there")
        self.client: Any = client

    async def send(self, request: Json, call: Call) -> Any:
        """The whole message. Its text goes to the caller as it arrives."""
        try:
            message = await self._dispatch(_as_keywords(request), call)
        except Exception as error:
            raise self._typed(error) from error
        if message is None or message.stop_reason is None:
            raise errors.ChatModelError("the API's stream ended before the answer did")
        return message

    async def close(self) -> None:
        if self._is_own:
            await self.client.close()

    async def _dispatch(self, keywords: Json, call: Call) -> Any:
        if not inspect.iscoroutinefunction(self.client.close):
            return await self._read_on_thread(keywords, call)
        if self._is_own or call.caller_loop is None:
            return await self._read(keywords, call)
        # The caller may use its client too, and connections are tied to the loop that opened them.
        return await background.Job(lambda: self._read(keywords, call), call.caller_loop).outcome()

    async def _read(self, keywords: Json, call: Call) -> Any:
        message = None
        async with self.client.messages.stream(**keywords) as stream:
            async for event in stream:
                message = _note(event, call) or message
        return message

    async def _read_on_thread(self, keywords: Json, call: Call) -> Any:
        stopped = threading.Event()

        def read() -> Any:
            message = None
            with self.client.messages.stream(**keywords) as stream:
                for event in stream:
                    if stopped.is_set():
                        break
                    message = _note(event, call) or message
            return message

        try:
            return await background.run_blocking(read, contextvars.copy_context())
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


def _note(event: Any, call: Call) -> Any:
    if event.type == "text":
        call.emit(event.text)
    return event.message if event.type == "message_stop" else None


@functools.cache
def sdk_parameters() -> frozenset[str]:
    return frozenset(inspect.signature(anthropic.resources.Messages.stream).parameters) - {"self"}


def _as_keywords(request: Json) -> Json:
    """What the installed SDK has no keyword for goes into the body as it is."""
    keywords = {name: value for name, value in request.items() if name in sdk_parameters()}
    if extra := {name: value for name, value in request.items() if name not in keywords}:
        keywords["extra_body"] = {**extra, **keywords.get("extra_body", {})}
    return keywords
