"""Ports for servers that bind them later, or never.

One that the system picks goes back into its pool, where another worker's scripted API may draw it. These lie
below that pool, and each worker has its own.
"""

import contextlib
import itertools
import os
import socket

_FIRST, _PER_WORKER = 20_000, 200
_start = _FIRST + _PER_WORKER * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_candidates = itertools.cycle(range(_start, _start + _PER_WORKER))


def free_port():
    for port in itertools.islice(_candidates, _PER_WORKER):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError(f"no free port among the {_PER_WORKER} from {_start}")
