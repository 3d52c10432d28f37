"""Make sure that a `multiprocessing` worker notices SIGTERM.

Python misses a signal that comes just as the main thread goes to sleep. A pool terminates its workers at
exactly that moment, and then waits for them for ever. So a thread repeats the signal until it is noticed.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.patching import Arguments, Keywords, Patches

_REPEAT_SECONDS = 0.05

_set_wakeup_fd = signal.set_wakeup_fd
_our_fd: int | None = None


def watch_workers(is_unnoticed: Callable[[], bool]) -> None:
    """For this process, if it is a worker, and for those that it forks."""

    def bootstrap(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
        _watch(is_unnoticed)
        return wrapped(*args, **kwargs)

    def apply(patches: Patches) -> None:
        patches.wrap("multiprocessing.process", "BaseProcess._bootstrap", bootstrap)
        if sys.modules["multiprocessing.process"].parent_process():
            _watch(is_unnoticed)

    if os.name == "posix":
        os.register_at_fork(after_in_child=_stop_telling_the_parent)
        Patches("multiprocessing.process", apply).install()


@guarded
def _watch(is_unnoticed: Callable[[], bool]) -> None:
    global _our_fd
    if _our_fd is not None or threading.current_thread() is not threading.main_thread() or not is_unnoticed():
        return
    reader, _our_fd = os.pipe()
    os.set_blocking(_our_fd, False)
    if (programs_own := _set_wakeup_fd(_our_fd, warn_on_full_buffer=False)) != -1:
        _set_wakeup_fd(programs_own)
        return
    signal.set_wakeup_fd = _set_programs_wakeup_fd
    arguments = reader, threading.get_ident(), is_unnoticed
    threading.Thread(
        target=guarded(_repeat), args=arguments, name="otel-claude-watchdog", daemon=True
    ).start()


def _repeat(reader: int, main_thread: int, is_unnoticed: Callable[[], bool]) -> None:
    while numbers := os.read(reader, 64):
        if signal.SIGTERM in numbers:
            time.sleep(_REPEAT_SECONDS)
            if is_unnoticed():
                # This signal is reported here in its turn.
                signal.pthread_kill(main_thread, signal.SIGTERM)


def _set_programs_wakeup_fd(fd: int, /, *, warn_on_full_buffer: bool = True) -> int:
    """An event loop that takes over is woken by the signal itself, and complains if it was not the first."""
    earlier = _set_wakeup_fd(fd, warn_on_full_buffer=warn_on_full_buffer)
    return -1 if earlier == _our_fd else earlier


def _stop_telling_the_parent() -> None:
    global _our_fd
    if _our_fd is not None:
        _set_wakeup_fd(_set_programs_wakeup_fd(-1))
        _our_fd = None
