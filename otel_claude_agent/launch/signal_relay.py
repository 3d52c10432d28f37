"""Run a program as a child, so that each signal reaches it exactly once.

A signal that was sent to `run` alone has to be passed on. One from the terminal, or to the whole process
group or service, has reached the program already. Nothing in a signal says which kind it is, so a third
process in the group, the witness, is asked whether it has had the signal too.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from otel_claude_agent.launch import signal_witness

_RELAYED = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
_ANSWER_SECONDS = 5
_STOPPING = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


def run_as_child(program: str, command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Returns the program's status as `subprocess` gives it. From then on, only Ctrl-C interrupts `run`."""
    awaited = {*_RELAYED, signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    # With no handler, macOS would discard it.
    on_child = signal.signal(signal.SIGCHLD, lambda number, frame: None)

    def restore_signals() -> None:
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        with contextlib.closing(_Witness(command)) as witness:
            child = subprocess.Popen(
                command, executable=program, env=environment, close_fds=False, preexec_fn=restore_signals
            )
            witness.tell(child.pid)
            while child.poll() is None:
                number = signal.sigwait(awaited)
                if number != signal.SIGCHLD:
                    _relay(number, child, witness)
            return child.returncode
    finally:
        _discard_signals()
        restore_signals()


def exit_like(status: int) -> NoReturn:
    """End this process in the way that the program ended."""
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)


def _relay(number: int, child: subprocess.Popen[bytes], witness: _Witness) -> None:
    if not (witness.has_had(number) and _is_in_our_group(child)):
        child.send_signal(number)
    elif number in signal.sigpending():
        # It came again meanwhile. A busy witness gets the two as one, so its second answer proves nothing.
        while number in signal.sigpending():
            signal.sigwait({number})
        witness.has_had(number)
    if number in _STOPPING:
        # Stop too, so that the shell sees the job stop.
        os.kill(os.getpid(), number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
        signal.pthread_sigmask(signal.SIG_BLOCK, {number})


def _is_in_our_group(child: subprocess.Popen[bytes]) -> bool:
    try:
        return os.getpgid(child.pid) == os.getpgrp()
    except OSError:
        return False


def _discard_signals() -> None:
    """Those that were meant for the program must not change the status that it has ended with."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    for number in _RELAYED - set(_STOPPING):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGINT, on_interrupt)


class _Witness:
    def __init__(self, command: Sequence[str]) -> None:
        # The command is among its arguments, so that a `pkill -f` that finds the program finds it too.
        self._process = subprocess.Popen(
            (sys.executable, "-I", "-S", signal_witness.__file__, *command),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )

    def tell(self, line: object) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.write(f"{line}\n".encode())

    def has_had(self, number: int) -> bool:
        assert self._process.stdout
        self.tell(number)
        if not select.select((self._process.stdout,), (), (), _ANSWER_SECONDS)[0]:
            # Somebody has stopped it. From now on, every signal is passed on.
            self._process.kill()
        return self._process.stdout.readline() == b"1\n"

    def close(self) -> None:
        with self._process:
            self._process.kill()
