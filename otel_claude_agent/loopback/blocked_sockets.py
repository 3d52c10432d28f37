"""Lets a test reach its own loopback server in a suite that blocks sockets, as pytest-socket does.

Every other address is still put to the suite's own block, so nothing else gets through.
"""

from __future__ import annotations

import _socket
import contextlib
import socket
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

HOST = "127.0.0.1"


class SocketFunctions(NamedTuple):
    """What a suite replaces to block sockets."""

    socket: type[socket.socket]
    connect: object
    getaddrinfo: Callable[..., Any]


@contextlib.contextmanager
def let_through(port: int, real: SocketFunctions) -> Iterator[None]:
    """Allow this port of the loopback address. With 0, allow a server to take a free one.

    `real` has the functions as they were before the suite started. If they still are, nothing is changed.
    """
    suites = SocketFunctions(socket.socket, real.socket.connect, socket.getaddrinfo)
    if suites == real:
        yield
        return

    def getaddrinfo(host: Any, port_wanted: Any, *arguments: Any, **options: Any) -> Any:
        is_ours = host in (HOST, HOST.encode()) and port_wanted == port
        return (real if is_ours else suites).getaddrinfo(host, port_wanted, *arguments, **options)

    ours = _socket_class((HOST, port), real.socket, suites.socket)
    socket.socket, socket.getaddrinfo = ours, getaddrinfo  # type: ignore[misc,assignment]
    try:
        yield
    finally:
        # The suite may have lifted its block in the meantime, and then it must not come back.
        restored = suites if socket.socket is ours else real._replace(socket=socket.socket)
        socket.socket = restored.socket  # type: ignore[misc]
        if socket.getaddrinfo is getaddrinfo:
            socket.getaddrinfo = restored.getaddrinfo


def _socket_class(
    allowed: tuple[str, int], real: type[socket.socket], suites: type[socket.socket]
) -> type[socket.socket]:
    def checked(method: str) -> Callable[..., Any]:
        def call(self: socket.socket, *arguments: Any) -> Any:
            if arguments[-1] == allowed:
                return getattr(_socket.socket, method)(self, *arguments)
            with suites(self.family, self.type) as probe:  # The suite's block raises here.
                return getattr(type(probe), method)(self, *arguments)

        return call

    methods = {name: checked(name) for name in ("bind", "connect", "connect_ex", "sendto")}
    return type("socket", (real,), methods)
