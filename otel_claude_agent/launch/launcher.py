"""Start a program so that its signals and its exit status are as they would be without us."""

import contextlib
import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import click

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.settings import Settings, open_saved_file, without_credentials
from otel_claude_agent.core.system import stderr_identity
from otel_claude_agent.launch.channel import (
    BELL,
    RUNS_VARIABLE,
    Channel,
    RunConfig,
    finish,
    inherited_runs,
    variables_for,
)
from otel_claude_agent.launch.tapes import SUCCEEDED, Tape, TapeWatch

NOT_EXECUTABLE = 126
NOT_FOUND = 127

_ADDRESSES = ("otlp", "metrics_otlp")
_PYTHON = re.compile(r"python[\d.]*t?")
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
    _say(message)
    sys.exit(status)


def _say(message: str) -> None:
    click.echo(f"otel-claude: {message}", err=True)


def why_untraceable(command: Sequence[str]) -> str | None:
    if not _PYTHON.fullmatch(os.path.basename(command[0])):
        return None
    for argument in command[1:]:
        if flag := _SKIPS_START_UP.match(argument):
            return f"python -{flag[1]} skips the start-up hook that tracing needs"
        if not argument.startswith("-") or argument.startswith(("-c", "-m")):
            break
    return None


def run(command: Sequence[str], settings: Settings, tape: Tape | None = None) -> NoReturn:
    """Start the delivery process, and then the program."""
    program, outer_runs = find(command[0]), inherited_runs()
    if tape and (why := why_untraceable(command)):
        raise InputError(f"cannot use a tape: {why}")
    for outer in outer_runs:
        settings = settings.beyond(outer.settings, shares_stderr=outer.stderr == stderr_identity())
    saved = open_saved_file(settings.save) if settings.save else None
    folder = _make_channel()
    watch = TapeWatch(tape) if tape else None
    _start_delivery(folder, settings, saved, why_untraceable(command), watch)
    for_the_tape = watch.wait_until_ready(folder) if watch else {}

    addresses = {name: without_credentials(url) for name in _ADDRESSES if (url := getattr(settings, name))}
    this_run = RunConfig(folder, os.getpid(), stderr_identity(), settings._replace(**addresses))  # type: ignore[arg-type]
    if watch:
        this_run = this_run._replace(is_recorded=not watch.tape.is_replayed, replay_url=watch.replay_url)
        if watch.replay_url:
            _say(f"Claude's answers come from {watch.tape.path}. The program's tools really run")
    environment = {
        **{name: value for name, value in os.environ.items() if name != "OTEL_CLAUDE_OTLP"},
        **variables_for(this_run),
        **for_the_tape,
    }
    channel = Channel(this_run)
    try:
        status = _launch(program, command, environment, must_wait=bool(watch))
    except OSError as error:
        channel.note("not-started")
        finish([channel])
        give_up(f"cannot run {command[0]}: {error.strerror}", NOT_EXECUTABLE)
    if watch and status == 0:
        channel.note(SUCCEEDED)
    # Dying of a signal runs no exit handler, so an outer run that this process owns is finished here too.
    finish([*(Channel(outer) for outer in outer_runs if outer.owner == os.getpid()), channel])
    if watch:
        outcome = watch.outcome()
        for line in outcome.lines:
            _say(line)
        status = status or int(outcome.has_failed)
    _exit_like(status)


def _make_channel() -> str:
    """Only root's workers can become another user. They then find the way in by a secret name alone."""
    is_root = os.geteuid() == 0
    try:
        usual = Path(tempfile.gettempdir())
        is_shut = is_root and not all(each.stat().st_mode & stat.S_IXOTH for each in (usual, *usual.parents))
        outer = tempfile.mkdtemp(
            prefix="otel-claude-", dir="/tmp" if is_shut and os.access("/tmp", os.W_OK) else None
        )
        os.mkdir(folder := os.path.join(outer, os.urandom(16).hex()), 0o700)
        os.mkfifo(bell := os.path.join(folder, BELL), 0o600)
        if is_root:
            for path, mode in ((bell, 0o622), (folder, 0o733), (outer, 0o711)):
                os.chmod(path, mode)
    except OSError as error:
        raise InputError(f"run needs a folder for temporary files, which TMPDIR can name: {error}") from None
    return folder


def _start_delivery(
    folder: str, settings: Settings, saved: int | None, hint: str | None, watch: TapeWatch | None
) -> None:
    """As a grandchild in a session of its own: the program cannot wait for it, and gets its signals alone."""
    bell = os.open(os.path.join(folder, BELL), os.O_RDWR | os.O_NONBLOCK)
    is_ours_alone = (settings.save or "").startswith(("/dev/", "/proc/"))
    orders = {
        "folder": folder,
        "bell": bell,
        "owner": os.getpid(),
        "settings": settings._asdict(),
        "saved_descriptor": saved if is_ours_alone else None,
        "hint": hint,
        "tape": watch and watch.tape,
        "tape_pipe": watch and watch.descriptor,
    }
    passed_on = (bell, saved if is_ours_alone else None, watch.descriptor if watch else None)
    if (middle := os.fork()) == 0:
        try:
            # A service manager signals every process. This one has to stay until the program has gone.
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
                signal.signal(number, signal.SIG_IGN)
            delivery = subprocess.Popen(
                (sys.executable, "-P", "-m", "otel_claude_agent.launch.delivery"),
                stdin=subprocess.PIPE,
                # The exporter `console` prints there.
                stdout=None if set(settings.exporters) - {"otlp"} else subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if name != RUNS_VARIABLE},
                pass_fds=tuple(filter(None, passed_on)),
                start_new_session=True,
            )
            assert delivery.stdin
            with delivery.stdin:
                delivery.stdin.write(json.dumps(orders).encode())
        finally:
            os._exit(0)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(middle, 0)
    for descriptor in filter(None, (bell, saved)):
        os.close(descriptor)


def _launch(program: str, command: Sequence[str], environment: dict[str, str], *, must_wait: bool) -> int:
    """Become a program of our own Python, which will end the run itself. Wait for any other."""
    if not must_wait and _runs_on_our_python(program) and not why_untraceable(command):
        os.execve(program, list(command), environment)
    child = subprocess.Popen(command, executable=program, env=environment, close_fds=False)

    def forward(number: int, frame: object) -> None:
        if signal.Signals(number).name in _FORWARDED or not _in_the_foreground():
            child.send_signal(number)

    for name in (*_FORWARDED, *_SENT_BY_THE_TERMINAL):
        signal.signal(getattr(signal, name), forward)
    return child.wait()


def _exit_like(status: int) -> NoReturn:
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
    try:
        with open("/dev/tty", "rb", 0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
