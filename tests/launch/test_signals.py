"""When `run` is the program's parent, each signal reaches the program once, however it was sent."""

import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.programs import wait_until

LISTENER = """
import os, signal, sys

heard = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGALRM, signal.SIGWINCH, signal.SIGRTMIN}
signal.pthread_sigmask(signal.SIG_BLOCK, {*heard, signal.SIGRTMAX})
print(os.getpid(), flush=True)
while (number := signal.sigwait({*heard, signal.SIGRTMAX})) != signal.SIGRTMAX:
    print(int(number), flush=True)
"""
# `env` is not our Python, so `run` stays as the parent.
COMMAND = ("otel-claude", "run", "--no-trace", "env", "python", "app.py")

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGRTMAX"), reason="needs real-time signals")


def rest_of_what_was_heard(process):
    """`run` deals with the lower signals first, so any that it wrongly passes on comes before this one."""
    process.send_signal(signal.SIGRTMAX)
    return process.communicate(timeout=60)[0].split()


def signal_each_process(process, number):
    """As a service manager does: the main process first."""
    for each in (process, *psutil.Process(process.pid).children()):
        each.send_signal(number)


@pytest.mark.parametrize(
    "send",
    [
        subprocess.Popen.send_signal,
        lambda process, number: os.killpg(process.pid, number),
        signal_each_process,
    ],
    ids=["to run", "to the group", "to each process"],
)
def test_each_signal_arrives_once(shell, send):
    shell.write("app.py", LISTENER)
    with shell.start(*COMMAND, start_new_session=True) as process:
        process.stdout.readline()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGINT, signal.SIGALRM, signal.SIGRTMIN):
            send(process, number)
            assert process.stdout.readline() == f"{number:d}\n"
        assert (rest_of_what_was_heard(process), process.returncode) == ([], 0)


def test_in_a_terminals_foreground_both_the_keyboard_and_kill_work(shell):
    shell.write("app.py", LISTENER)
    keyboard, terminal = pty.openpty()

    def take_terminal():
        os.close(os.open(os.ttyname(terminal), os.O_RDWR))

    with shell.start(*COMMAND, start_new_session=True, preexec_fn=take_terminal) as process:
        process.stdout.readline()
        os.write(keyboard, b"\x03")
        assert process.stdout.readline() == f"{signal.SIGINT:d}\n"
        process.send_signal(signal.SIGQUIT)
        assert process.stdout.readline() == f"{signal.SIGQUIT:d}\n"
        assert rest_of_what_was_heard(process) == []
    os.close(keyboard), os.close(terminal)


def test_the_program_stops_continues_and_dies_with_run(shell):
    shell.write("app.py", LISTENER)

    def take_default():
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)

    with shell.start(*COMMAND, process_group=0, preexec_fn=take_default) as process:
        both = psutil.Process(int(process.stdout.readline())), psutil.Process(process.pid)
        process.send_signal(signal.SIGTSTP)
        wait_until(lambda: {each.status() for each in both} == {psutil.STATUS_STOPPED})
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: psutil.STATUS_STOPPED not in {each.status() for each in both})
        process.kill()
        assert process.communicate(timeout=60)[0] == ""


def test_the_program_inherits_ignored_and_blocked_signals_as_they_were(shell):
    def change_signals():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})

    program = ("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status")
    alone, traced = (
        shell.run(*before, *program, preexec_fn=change_signals)
        for before in ((), ("otel-claude", "run", "--"))
    )
    assert (traced.stdout, traced.returncode) == (alone.stdout, 0)


def test_two_signals_that_the_witness_gets_as_one_are_not_passed_on(shell):
    shell.write("app.py", LISTENER)
    with shell.start(*COMMAND, start_new_session=True) as process:
        program = int(process.stdout.readline())
        [witness] = (each for each in psutil.Process(process.pid).children() if each.pid != program)
        witness.suspend()
        wait_until(lambda: witness.status() == psutil.STATUS_STOPPED)
        for _ in range(2):
            wait_until(lambda: not has_pending_interrupt(process))
            os.killpg(process.pid, signal.SIGINT)
            assert process.stdout.readline() == f"{signal.SIGINT:d}\n"
        witness.resume()
        assert rest_of_what_was_heard(process) == []


def has_pending_interrupt(process):
    pending = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return int(pending, 16) >> (signal.SIGINT - 1) & 1
