"""Run our closing work however the process ends, and leave the ending itself as it was."""

import atexit
import contextlib
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from otel_claude_agent.core.guard import guarded
from otel_claude_agent.export.worker_watchdog import watch_workers

EXIT_SECONDS = 2.5
"""The longest that delivery may hold up an exit."""

Closer = Callable[[bool], object]
"""Told whether the end is abrupt, so that no `finally` block or exit handler of the program will run."""

_closers: list[Closer] = []
_is_closing = _is_terminated = False
_exit_at_once, _set_handler, _get_handler = os._exit, signal.signal, signal.getsignal


def on_ending(closer: Closer) -> None:
    """Closers run once in each process, the newest first."""
    if closer not in _closers:
        _closers.append(closer)
    _watch_endings()


def within(seconds: float, work: Callable[[], object]) -> bool:
    """Wait for `work` no longer than that, and say whether it finished."""
    thread = _started(work)
    if thread:
        thread.join(seconds)
    return thread is not None and not thread.is_alive()


def side_by_side(works: Sequence[Callable[[], object]]) -> None:
    """Each keeps its own time limit, so that one that hangs takes no time from the others."""
    for thread in [_started(work) or guarded(work)() for work in works]:
        if isinstance(thread, threading.Thread):
            thread.join()


def _started(work: Callable[[], object]) -> threading.Thread | None:
    thread = threading.Thread(target=guarded(work), name="otel-claude-closing", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None  # Python 3.12 starts no thread once it is exiting.
    return thread


def _close(abrupt: bool) -> None:
    global _is_closing
    _is_closing = True
    try:
        while _closers:
            guarded(_closers.pop())(abrupt)
    finally:
        _is_closing = False


def _at_exit() -> None:
    _close(False)
    _obey_sigterm()
    if getattr(sys, "last_type", None) is KeyboardInterrupt and not hasattr(sys, "ps1"):
        # Python forgets that it is to die of Ctrl-C whenever it evaluates a string, as an import may.
        with contextlib.suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


def _on_sigterm(number: int, frame: object) -> None:
    global _is_terminated
    if os.getpid() == 1:
        return  # By default the first process of a container ignores it.
    # A pool terminates workers that are already on their way out. They finish closing, and then obey.
    already_ending, _is_terminated = _is_closing or _is_terminated, True
    if not already_ending:
        try:
            # In another thread, because the interrupted code may hold a lock that closing needs.
            within(EXIT_SECONDS + 0.4, lambda: _close(True))
            if not _is_closing:  # No thread could start.
                _close(True)
        finally:
            _obey_sigterm()


def _obey_sigterm() -> None:
    if _is_terminated:
        _set_handler(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTERM)


def _exit(status: int) -> NoReturn:
    """A forked worker of `multiprocessing` leaves this way."""
    try:
        _close(True)
        _obey_sigterm()
    finally:
        _exit_at_once(status)


def _signal(signalnum: int, handler: Any) -> Any:
    """Our handler stands in for the default one. Servers put that back, and then signal themselves."""
    if signalnum == signal.SIGTERM and handler is signal.SIG_DFL:
        handler = _on_sigterm
    return _as_the_program_set_it(_set_handler(signalnum, handler))


def _getsignal(signalnum: int) -> Any:
    return _as_the_program_set_it(_get_handler(signalnum))


def _as_the_program_set_it(handler: Any) -> Any:
    return signal.SIG_DFL if handler is _on_sigterm else handler


@functools.cache
def _watch_endings() -> None:
    atexit.register(_at_exit)
    for module, name, ours in (
        (os, "_exit", _exit),
        (signal, "signal", _signal),
        (signal, "getsignal", _getsignal),
    ):
        # Plain functions under the old names, because programs pickle these to hand them to workers.
        ours.__module__, ours.__qualname__ = module.__name__, name
        setattr(module, name, ours)
    if _get_handler(signal.SIGTERM) is signal.SIG_DFL:
        with contextlib.suppress(ValueError):  # Only the main thread may set a handler.
            _set_handler(signal.SIGTERM, _on_sigterm)
    watch_workers(lambda: _get_handler(signal.SIGTERM) is _on_sigterm and not _is_terminated)
