"""The one point below every resource: each request of every client passes through here."""

from collections.abc import Iterator
from typing import Any

from otel_claude_agent.control.review import origin_of_call
from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.guard import guarded, record_fault
from otel_claude_agent.core.patching import Arguments, Keywords, Wrapper
from otel_claude_agent.integrations import before_send
from otel_claude_agent.integrations.anthropic_sdk import later_usage, streams
from otel_claude_agent.integrations.anthropic_sdk.clients import profile_of
from otel_claude_agent.integrations.anthropic_sdk.exchange import MESSAGES_URLS, SdkExchange, options_in
from otel_claude_agent.tracing import owner
from otel_claude_agent.tracing.origin import here, is_tracing

_COUNT_TOKENS_URLS = ("/v1/messages/count_tokens", "/v1/messages/count_tokens?beta=true")


def send(wrapped: Any, client: Any, args: Arguments, kwargs: Keywords) -> Any:
    exchange = _begin(client, args, kwargs)
    if exchange is None:
        result = wrapped(*args, **kwargs)
        _watch_other_endpoint(client, options_in(args, kwargs), result)
        return result
    with exchange:
        if exchange.review is None:
            result = wrapped(*args, **kwargs)
        else:
            result = before_send.send(exchange, wrapped, args, kwargs)
    if exchange.call.observed:
        _conclude(exchange, result)
    return result


async def send_async(wrapped: Any, client: Any, args: Arguments, kwargs: Keywords) -> Any:
    exchange = _begin(client, args, kwargs)
    if exchange is None:
        result = await wrapped(*args, **kwargs)
        _watch_other_endpoint(client, options_in(args, kwargs), result)
        return result
    with exchange:
        if exchange.review is None:
            result = await wrapped(*args, **kwargs)
        else:
            result = await before_send.send_async(exchange, wrapped, args, kwargs)
    if exchange.call.observed:
        _conclude(exchange, result)
    return result


def send_unprepared(send: Wrapper, wrapped: Any, client: Any, args: Arguments, kwargs: Keywords) -> Any:
    _read_generators(options_in(args, kwargs))
    return send(wrapped, client, args, kwargs)


def skip_native_span(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Keep the SDK's own tracing out of the calls that we trace, and of a count of tokens on its own."""
    url = getattr(args[2] if len(args) > 2 else kwargs.get("options"), "url", None)
    if url in MESSAGES_URLS and is_tracing():
        return None
    return None if url in _COUNT_TOKENS_URLS and _would_be_a_stray_trace() else wrapped(*args, **kwargs)


@guarded
def _would_be_a_stray_trace() -> bool:
    """The SDK's spans are exported only because `run` or `configure` gave the process a provider."""
    return owner.current().options.providers is not None and here().parent is None


def _read_generators(options: Any) -> None:
    """Some versions read a generator of messages or tools only below our wrapper. This does it for them."""
    body = fields_of(getattr(options, "json_data", None))
    generated = [key for key in ("messages", "tools", "system") if isinstance(body.get(key), Iterator)]
    if generated and options.url in MESSAGES_URLS:
        options.json_data = {**body, **{key: list(body[key]) for key in generated}}


def _begin(client: Any, args: Arguments, kwargs: Keywords) -> SdkExchange | None:
    try:
        options = options_in(args, kwargs)
        if options.url not in MESSAGES_URLS or (origin := origin_of_call()) is None:
            return None
        profile = profile_of(client)
        if profile.opted_out and (origin := origin_of_call(may_trace=False)) is None:
            return None
        return SdkExchange(profile, options, kwargs, origin)
    except Exception:
        record_fault()
        return None


@guarded
def _watch_other_endpoint(client: Any, options: Any, result: Any) -> None:
    if options.url not in MESSAGES_URLS:
        later_usage.watch(client, options, result)


def _conclude(exchange: SdkExchange, result: Any) -> None:
    try:
        # A gateway's page of text is handed to the program as a string, which has none.
        fields = getattr(result, "__dict__", ())
        if "usage" in fields:
            exchange.finish(fields_of(result))
        elif "http_response" in fields:
            streams.watch_raw(exchange, result.http_response)
        elif hasattr(result, "_iterator"):
            streams.watch_stream(exchange, result)
        else:
            exchange.finish({})
    except Exception:
        record_fault()
        exchange.finish({})
