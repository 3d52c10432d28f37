"""The Python processes that a test starts. They are traced as under `run`, and report to the test's process.

There is no delivery process here: a thread reads the channel in its place.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Iterator

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.guard import guarded, warn_once
from otel_claude_agent.core.settings import Settings, resolve
from otel_claude_agent.export.feed import Message, Moment
from otel_claude_agent.instrumentor import nested_options, open_tracing, with_outlet
from otel_claude_agent.launch.channel import RECORDING, Channel
from otel_claude_agent.launch.channel_reader import ChannelReader
from otel_claude_agent.launch.folder import make_folder, remove_folder
from otel_claude_agent.launch.run_config import RunConfig, variables_for
from otel_claude_agent.launch.tapes import CALLS_WERE_LOST
from otel_claude_agent.replay.in_process import variables_set
from otel_claude_agent.replay.recorder import Recorder
from otel_claude_agent.spans.gaps import LOST_SPANS

_NO_STDERR = "none"
"""No process has this one, so no child leaves its own trace to us, or warns when we are gone."""
_TICK_SECONDS = 0.1

_reading: list[_ReadingThread] = []


@contextlib.contextmanager
def children_traced(
    *,
    on_step: Callable[[Message], None] | None = None,
    on_recording: Callable[[bytes], None] | None = None,
    replay_url: str | None = None,
) -> Iterator[Callable[[], None]]:
    """Trace the processes that are started inside the block.

    Gives a function that hands over, at once, all that they have sent so far. If a recording was lost, the
    block ends in `InputError`.
    """
    settings = Settings(trace=bool(on_step), prices=resolve({}).prices)
    folder, bell = make_folder()
    run = RunConfig(folder, os.getpid(), _NO_STDERR, settings, bool(on_recording), replay_url)
    thread = _ReadingThread(run, bell, _TestReceiver(on_step, on_recording, settings.prices))
    with contextlib.closing(thread), variables_set(variables_for(run)):
        yield thread.catch_up
    if on_recording and thread.reader.has_lost_frames:
        raise InputError(CALLS_WERE_LOST)


@dataclasses.dataclass
class _TestReceiver:
    on_step: Callable[[Message], None] | None
    on_recording: Callable[[bytes], None] | None
    price_file: str | None

    def take_step(self, message: Message, encoded: bytes, *, from_child: bool) -> None:
        if self.on_step:
            self.on_step(message)

    def take_recording(self, call: bytes) -> None:
        if self.on_recording:
            self.on_recording(call)

    def take_notice(self, text: str) -> None:
        warn_once(text)

    def note_loss(self) -> None:
        if self.on_step:
            self.on_step(Message(Moment.ENDED, LOST_SPANS.as_step(run_id="")))


class _ReadingThread:
    def __init__(self, run: RunConfig, bell: int, receiver: _TestReceiver) -> None:
        self.reader = ChannelReader(run.folder, bell, run.owner, receiver)
        self._run = run
        self._lock = threading.Lock()
        self._is_stopping = self._is_closed = False
        self._to_parent: Channel | None = None
        """Set in a forked child, which has a copy of this object and must not read."""
        self._thread = threading.Thread(target=self._read, name="otel-claude-children", daemon=True)
        self._thread.start()
        _reading.append(self)

    def close(self) -> None:
        _reading.remove(self)
        if self._to_parent:
            return
        self._is_stopping = True
        self.reader.wake()
        self._thread.join()
        self.catch_up()
        self._is_closed = True
        self.reader.close()
        remove_folder(self._run.folder)

    @guarded
    def catch_up(self) -> None:
        if self._to_parent or self._is_closed:
            return
        with self._lock:
            requests = self.reader.look()
            self.reader.read()
            self.reader.end_dead_processes()
            for request in requests:
                self.reader.answer(request)

    def report_to_parent(self) -> None:
        """In a forked child. It runs no start-up hook, and its copy of the test's consumers dies with it."""
        if self._to_parent:
            self._to_parent.open()
            return
        self._to_parent = to_parent = Channel(self._run)
        to_parent.open()
        if self._run.is_recorded:
            options = nested_options()
            recorder = Recorder(lambda call: to_parent.send(call, RECORDING))
            open_tracing(dataclasses.replace(options, consumers=(*options.consumers, recorder)))
        if self._run.settings.trace:
            open_tracing(with_outlet(nested_options(), to_parent, self._run.settings, with_content=False))

    def _read(self) -> None:
        while not self._is_stopping:
            self.reader.wait(_TICK_SECONDS)
            self.catch_up()


@guarded
def _after_fork() -> None:
    for thread in _reading:
        thread.report_to_parent()


os.register_at_fork(after_in_child=_after_fork)
