"""Stops the calls of Python clients that are not redirected, such as `requests`, `urllib` and `aiohttp`.

No tape has their calls, so all that a replay can do is to keep them from being sent, and to fail. This is an
audit hook, which replaces nothing in the standard library. It cannot be removed, so it idles between replays.
"""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from typing import Any

from otel_claude_agent.wire.routes import is_claude, route_of

STOPPED_PATH = "/otel-claude/stopped"
"""The replay is told there, with the host in the body."""

_API_HOST = "api.anthropic.com"
_REQUEST_HEAD = re.compile(rb"[A-Z]+ (\S+) HTTP/1\.[01]\r\n((?:.+\r\n)*)\r\n")

_replays: list[str] = []
"""The URL of each that is going on, the newest last."""


def raise_barrier(url: str) -> None:
    _add_hook()
    _replays.append(url)


def lower_barrier(url: str) -> None:
    _replays.remove(url)


def why_stopped(host: str) -> str:
    return f"a call to {host} was stopped, as tapes do not cover its client: use anthropic, httpx or boto3"


@functools.cache
def _add_hook() -> None:
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "http.client.send" and _replays:
        connection, data = arguments
        if f"http://{connection.host}:{connection.port}" not in _replays and _calls_claude(data):
            _stop(connection.host)
    elif event == "socket.getaddrinfo" and _replays:
        host = arguments[0]
        if (host.decode("latin-1") if isinstance(host, bytes) else host) == _API_HOST:
            _stop(_API_HOST)


def _calls_claude(data: object) -> bool:
    """Whether it is the head of a request that has Anthropic's header, or names Claude in its path."""
    if not isinstance(data, bytes) or not (head := _REQUEST_HEAD.match(data)):
        return False
    route = route_of(head[1].decode("latin-1"))
    return b"\nanthropic-version:" in b"\n" + head[2].lower() or bool(route and is_claude(route.model or ""))


def _stop(host: str) -> None:
    import http.client

    # The replay must fail even if the program catches the error.
    replay = http.client.HTTPConnection(_replays[-1].removeprefix("http://"), timeout=10)
    with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(replay):
        replay.request("POST", STOPPED_PATH, host.encode())
        replay.getresponse().read()
    raise PermissionError(f"otel-claude: {why_stopped(host)}")
