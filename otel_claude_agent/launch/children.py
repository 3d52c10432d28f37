"""The Python processes that a test starts. They are traced as under `run`, and report to the test's process.

There is no delivery process here: a thread reads the channel in its place.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import select
import tempfile
import threading
from collections.abc import Callable, Iterator

from otel_claude_agent.core.guard import guarded, warn_once
from otel_claude_agent.core.settings import Settings, resolve
from otel_claude_agent.export.feed import Message, read_message
from otel_claude_agent.instrumentor import nested_options, open_tracing, with_outlet
from otel_claude_agent.launch import channel
from otel_claude_agent.launch.channel import Channel, RunConfig
from otel_claude_agent.launch.spools import Spool
from otel_claude_agent.replay.in_process import variables_set
from otel_claude_agent.replay.recorder import Recorder

_NO_STDERR = "none"
"""No process has this one, so no child leaves its own trace to us, or warns when we are gone."""
_TICK_SECONDS = 0.1

_listening: list[_Listener] = []


@contextlib.contextmanager
def children_traced(
    *,
    on_step: Callable[[Message], None] | None = None,
    on_recording: Callable[[bytes], None] | None = None,
    replay_url: str | None = None,
) -> Iterator[Callable[[], None]]:
    """Gives a function that hands over, at once, all that the children have sent so far."""
    with tempfile.TemporaryDirectory(prefix="otel-claude-", ignore_cleanup_errors=True) as outer:
        # A channel's folder has a parent of its own, which goes with it.
        os.mkdir(folder := os.path.join(outer, "children"))
        settings = Settings(trace=bool(on_step), prices=resolve({}).prices)
        run = RunConfig(folder, os.getpid(), _NO_STDERR, settings, bool(on_recording), replay_url)
        variables = channel.variables_for(run)
        with contextlib.closing(_Listener(run, on_step, on_recording)) as listener, variables_set(variables):
            yield listener.catch_up


class _Listener:
    def __init__(
        self,
        run: RunConfig,
        on_step: Callable[[Message], None] | None,
        on_recording: Callable[[bytes], None] | None,
    ) -> None:
        self._run, self._on_step, self._on_recording = run, on_step, on_recording
        self._spools: dict[str, Spool] = {}
        self._lock = threading.Lock()
        self._is_closed = False
        self._to_parent: Channel | None = None
        """Set in a forked child, which has a copy of this object and must not read."""
        os.mkfifo(bell := os.path.join(run.folder, channel.BELL))
        self._bell = os.open(bell, os.O_RDWR | os.O_NONBLOCK)
        self._thread = threading.Thread(target=self._listen, name="otel-claude-children", daemon=True)
        self._thread.start()
        _listening.append(self)

    def close(self) -> None:
        _listening.remove(self)
        self._is_closed = True
        os.write(self._bell, b"!")
        self._thread.join()
        self.catch_up()
        os.close(self._bell)
        for spool in self._spools.values():
            spool.close()
        self._bell = -1

    @guarded
    def catch_up(self) -> None:
        if self._to_parent or self._bell < 0:
            return
        with self._lock:
            listed = os.listdir(self._run.folder)
            for name in {each.rpartition("-")[0] for each in listed if each.startswith("spool-")}:
                self._spools.setdefault(name, Spool(os.path.join(self._run.folder, name), 0, None))
            for spool in self._spools.values():
                for kind, content in spool.frames():
                    self._take(kind, content)
            for name in listed:
                if name.startswith("flush-"):
                    os.unlink(os.path.join(self._run.folder, name))

    def report_to_parent(self) -> None:
        """In a forked child. It runs no start-up hook, and its copy of the test's consumers dies with it."""
        if self._to_parent:
            self._to_parent.open()
            return
        self._to_parent = to_parent = Channel(self._run)
        to_parent.open()
        if self._on_recording:
            options = nested_options()
            recorder = Recorder(lambda call: to_parent.send(call, channel.RECORDING))
            open_tracing(dataclasses.replace(options, consumers=(*options.consumers, recorder)))
        if self._on_step:
            open_tracing(with_outlet(nested_options(), to_parent, self._run.settings, with_content=False))

    def _listen(self) -> None:
        while not self._is_closed:
            if select.select((self._bell,), (), (), _TICK_SECONDS)[0]:
                os.read(self._bell, 65536)
            self.catch_up()

    def _take(self, kind: bytes, content: bytes) -> None:
        if kind == channel.NOTICE:
            warn_once(content.decode(errors="replace"))
        elif kind == channel.RECORDING and self._on_recording:
            self._on_recording(content)
        elif kind == channel.STEP and self._on_step:
            self._on_step(read_message(content))


@guarded
def _after_fork() -> None:
    for listener in _listening:
        listener.report_to_parent()


os.register_at_fork(after_in_child=_after_fork)
