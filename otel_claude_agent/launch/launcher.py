"""Start a program so that its signals and its exit status are as they would be without us."""

import contextlib
import os
import re
import shutil
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

NOT_EXECUTABLE = 126
NOT_FOUND = 127

_PYTHON = re.compile(r"python[\d.]*t?(\.exe)?")
_SKIPS_START_UP = re.compile(r"-[bBdiOPqsuvx]*([EIS])")
_FORWARDED = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_SENT_BY_THE_TERMINAL = ("SIGINT", "SIGQUIT")


def find(name: str) -> str:
    program = shutil.which(name)
    if program is None and os.sep in name and os.path.exists(name):
        give_up(f"cannot run {name}: it is not executable", NOT_EXECUTABLE)
    if program is None:
        give_up(
            f"command not found: {name}" + (f" (try: python {name})" if name.endswith(".py") else ""),
            NOT_FOUND,
        )
    return program


def give_up(message: str, status: int) -> NoReturn:
    click.echo(f"otel-claude: {message}", err=True)
    sys.exit(status)


def why_untraceable(command: Sequence[str]) -> str | None:
    if not _PYTHON.fullmatch(os.path.basename(command[0])):
        return None
    for argument in command[1:]:
        if flag := _SKIPS_START_UP.match(argument):
            return f"python -{flag[1]} skips the start-up hook that tracing needs"
        if not argument.startswith("-") or argument.startswith(("-c", "-m")):
            break
    return None


def launch(program: str, command: Sequence[str], environment: dict[str, str]) -> int:
    """Become a program of our own Python, which will end the run itself. Wait for any other."""
    if os.name == "posix" and _runs_on_our_python(program) and not why_untraceable(command):
        os.execve(program, list(command), environment)
    import subprocess

    child = subprocess.Popen(command, executable=program, env=environment, close_fds=False)

    def forward(number: int, frame: object) -> None:
        if signal.Signals(number).name in _FORWARDED or not _in_the_foreground():
            child.send_signal(number)

    for name in (*_FORWARDED, *_SENT_BY_THE_TERMINAL):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), forward)
    return child.wait()


def exit_like(status: int) -> NoReturn:
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)


def _runs_on_our_python(program: str) -> bool:
    if not _PYTHON.fullmatch(os.path.basename(program)):
        with open(program, "rb") as file:
            first_line = os.fsdecode(file.readline(512)).strip()
        if not first_line.startswith("#!"):
            return False
        program = first_line[2:].strip()
    in_our_folder = os.path.dirname(os.path.abspath(program)) == os.path.dirname(sys.executable)
    return in_our_folder and os.path.realpath(program) == os.path.realpath(sys.executable)


def _in_the_foreground() -> bool:
    """Then the program has had the keyboard's signal already."""
    if os.name != "posix":
        return True
    try:
        with open("/dev/tty", "rb", 0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
