"""Start a program so that its signals and its exit status are as they would be without us."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import stat
import subprocess
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

import click

from otel_claude_agent.cache.fingerprint_secret import share_secret_with_children
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.settings import Settings, open_saved_file, without_credentials
from otel_claude_agent.core.system import reserve_standard_descriptors, stderr_identity
from otel_claude_agent.launch.channel import Channel
from otel_claude_agent.launch.folder import NOT_STARTED, SUCCEEDED, make_folder
from otel_claude_agent.launch.no_calls import PYTHON, why_untraceable
from otel_claude_agent.launch.orders import Orders, TapeOption
from otel_claude_agent.launch.run_config import (
    DEVICE_FOLDERS,
    RUNS_VARIABLE,
    RunConfig,
    inherited_runs,
    variables_for,
)
from otel_claude_agent.launch.signal_relay import exit_like, run_as_child

if TYPE_CHECKING:
    from otel_claude_agent.launch.tapes import TapeWatch

NOT_EXECUTABLE = 126
NOT_FOUND = 127


def run(command: Sequence[str], settings: Settings, tape: TapeOption | None = None) -> NoReturn:
    """Start the delivery process, and then the program."""
    reserve_standard_descriptors()
    share_secret_with_children()
    program, untraceable = _find(command[0]), why_untraceable(command)
    if untraceable:
        _refuse_what_needs_tracing(settings, tape, untraceable)
    for outer in inherited_runs():
        settings = settings.beyond(outer.settings, shares_stderr=outer.stderr == stderr_identity())

    watch = _watch(tape) if tape else None
    folder = _start_delivery(settings, untraceable, watch)
    if settings.has_controls:
        from otel_claude_agent.control.ledger import create_ledger

        create_ledger(folder)
    this_run = RunConfig(folder, os.getpid(), stderr_identity(), _without_passwords(settings))
    environment = {name: value for name, value in os.environ.items() if name != "OTEL_CLAUDE_OTLP"}
    if watch:
        environment |= watch.wait_until_ready(folder)
        this_run = this_run._replace(is_recorded=not watch.tape.is_replayed, replay_url=watch.replay_url)
        if watch.replay_url:
            _say(f"Claude's answers come from {watch.tape.path}. The program's tools really run")
    environment |= variables_for(this_run)

    channel = Channel(this_run)
    try:
        # Our own Python ends the run itself. With a tape, the exit status is ours to decide.
        if not watch and not untraceable and _runs_on_our_python(program):
            os.execve(program, list(command), environment)
        status = run_as_child(program, command, environment)
    except OSError as error:
        channel.finish(NOT_STARTED)
        _give_up(f"cannot run {command[0]}: {error.strerror}", NOT_EXECUTABLE)
    exit_like(_finish(channel, status, watch))


def _refuse_what_needs_tracing(settings: Settings, tape: TapeOption | None, untraceable: str) -> None:
    """A program that cannot be traced may still run, but not with a promise that we could not keep."""
    if tape:
        raise InputError(f"cannot use a tape: {untraceable}")
    if settings.budget or settings.budget_per_trace:
        raise InputError(f"cannot keep a budget: {untraceable}")


def _watch(tape: TapeOption) -> TapeWatch:
    # The program waits for all that is imported here, and most runs have no tape.
    from otel_claude_agent.launch.tapes import TapeWatch

    return TapeWatch(tape)


def _find(name: str) -> str:
    program = shutil.which(name)
    if program is None and os.sep in name and os.path.exists(name):
        _give_up(f"cannot run {name}: it is not executable", NOT_EXECUTABLE)
    if program is None:
        hint = f" (try: python {name})" if name.endswith(".py") else ""
        _give_up(f"command not found: {name}{hint}", NOT_FOUND)
    return program


def _runs_on_our_python(program: str) -> bool:
    if not PYTHON.fullmatch(os.path.basename(program)):
        with open(program, "rb") as file:
            first_line = os.fsdecode(file.readline(512)).strip()
        if not first_line.startswith("#!"):
            return False
        program = first_line[2:].strip()
    in_our_folder = os.path.dirname(os.path.abspath(program)) == os.path.dirname(sys.executable)
    return in_our_folder and os.path.realpath(program) == os.path.realpath(sys.executable)


def _without_passwords(settings: Settings) -> Settings:
    return settings._replace(
        otlp=settings.otlp and without_credentials(settings.otlp),
        metrics_otlp=settings.metrics_otlp and without_credentials(settings.metrics_otlp),
    )


def _start_delivery(settings: Settings, untraceable: str | None, watch: TapeWatch | None) -> str:
    """Returns the channel's folder."""
    saved_file = _open_saved_stream(settings.save) if settings.save else None
    folder, bell = make_folder()
    tape, tape_pipe = (watch.tape, watch.descriptor) if watch else (None, None)
    orders = Orders(folder, os.getpid(), settings, untraceable, tape, bell, saved_file, tape_pipe)
    # As a grandchild, so that the program cannot wait for it.
    middle = os.fork()
    if middle == 0:
        try:
            _spawn_delivery(orders)
        finally:
            os._exit(0)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(middle, 0)
    for descriptor in orders.descriptors:
        os.close(descriptor)
    return folder


def _open_saved_stream(path: str) -> int | None:
    """Refuse a file that cannot be written. Returns a descriptor if it cannot be opened again by its name."""
    descriptor = open_saved_file(path)
    if path.startswith(DEVICE_FOLDERS) or not stat.S_ISREG(os.fstat(descriptor).st_mode):
        return descriptor
    os.close(descriptor)
    return None


def _spawn_delivery(orders: Orders) -> None:
    # A service manager signals every process. This one has to stay until the program has gone.
    for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"):
        signal.signal(getattr(signal, name), signal.SIG_IGN)
    delivery = subprocess.Popen(
        (sys.executable, "-P", "-m", "otel_claude_agent.launch.delivery"),
        stdin=subprocess.PIPE,
        # The exporter `console` prints there.
        stdout=None if set(orders.settings.exporters) - {"otlp"} else subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if name != RUNS_VARIABLE},
        pass_fds=orders.descriptors,
        # The terminal's signals are for the program alone.
        start_new_session=True,
    )
    assert delivery.stdin
    with delivery.stdin:
        delivery.stdin.write(orders.encode())


def _finish(channel: Channel, status: int, watch: TapeWatch | None) -> int:
    """End the run of a program that was our child. Returns the status to exit with."""
    has_finished = False
    # Ctrl-C ends the wait, and the delivery process then finishes alone.
    with contextlib.suppress(KeyboardInterrupt):
        has_finished = channel.finish(SUCCEEDED if status == 0 else None)
        # Dying of a signal runs no exit handler, so an outer run that this process owns is finished here.
        for outer in reversed(inherited_runs()):
            if status < 0 and outer.owner == os.getpid():
                Channel(outer).finish()
    if not watch:
        return status
    outcome = watch.outcome(has_finished=has_finished)
    for line in outcome.lines:
        _say(line)
    return status or int(outcome.has_failed)


def _give_up(message: str, status: int) -> NoReturn:
    _say(message)
    sys.exit(status)


def _say(message: str) -> None:
    click.echo(f"otel-claude: {message}", err=True)
