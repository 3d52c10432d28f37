"""The reading end of the channel, for the delivery process and for a test that starts processes."""

from __future__ import annotations

import contextlib
import heapq
import math
import os
import re
import resource
import select
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple, Protocol

import msgspec
import psutil

from otel_claude_agent.core.clock import monotonic
from otel_claude_agent.core.guard import record_fault
from otel_claude_agent.export.assessment import RunAssessor
from otel_claude_agent.export.feed import Message, read_message
from otel_claude_agent.launch import folder
from otel_claude_agent.launch.channel import NOTICE, RECORDING
from otel_claude_agent.launch.open_steps import OpenSteps
from otel_claude_agent.launch.spools import Spool, is_running, process_with

_SPOOL_FILE = re.compile(rf"(?P<spool>{folder.SPOOL}(?P<pid>\d+)-\w+)-(?P<number>\d{{1,7}})", re.ASCII)
_BELL_BYTES = 65536


class Receiver(Protocol):
    """Whoever is given what the traced processes send."""

    price_file: str | None
    """The run's, by which its calls are priced."""

    def take_step(self, message: Message, encoded: bytes, *, from_child: bool) -> None: ...

    def take_recording(self, call: bytes) -> None: ...

    def take_notice(self, text: str) -> None: ...

    def note_loss(self) -> None:
        """Called once, when a step or a recording is first known to be lost."""


@dataclass
class _TracedProcess:
    spool: Spool
    open_steps: OpenSteps = field(default_factory=OpenSteps)
    next_frame: _Frame | None = None
    """Read from the spool already, and waiting for the older frames of other processes."""


class _Frame(NamedTuple):
    process: _TracedProcess
    kind: bytes
    content: bytes
    message: Message | None
    """The content, decoded, if it is a step."""

    @property
    def time_ns(self) -> int:
        """When a step ended or started. Other frames wait for nothing."""
        return (self.message.step.end_ns or self.message.step.start_ns) if self.message else 0


class ChannelReader:
    """Reads the frames of every traced process of a run.

    It has their model calls assessed, and ends the steps of the processes that die.
    """

    def __init__(self, path: str, bell: int, owner_pid: int, receiver: Receiver) -> None:
        self.facts: set[str] = set()
        self.has_lost_frames = False
        self.started_at = psutil.Process().create_time()
        self._path, self._bell, self._receiver = path, bell, receiver
        self._assessor = RunAssessor(receiver.price_file)
        self._owner_pid, self._owner = owner_pid, process_with(owner_pid)
        self._processes: dict[str, _TracedProcess] = {}
        # The other half is for files and sockets of our own.
        self._max_open_spools = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2

    @property
    def has_processes(self) -> bool:
        return bool(self._processes)

    def is_owner_running(self) -> bool:
        return is_running(self._owner)

    def are_others_running(self) -> bool:
        """Whether a traced process other than the run's owner is alive."""
        spools = (process.spool for process in self._processes.values())
        return any(spool.pid != self._owner_pid and spool.is_alive() for spool in spools)

    def wait(self, seconds: float) -> bool:
        """Sleep until the bell rings. False if it did not."""
        poll = select.poll()
        poll.register(self._bell, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def wake(self) -> None:
        """End a `wait` of another thread."""
        with contextlib.suppress(BlockingIOError):
            os.write(self._bell, folder.WAKE_UP)

    def look(self) -> list[str]:
        """Take note of new processes, facts and losses. Returns the requests that are waiting."""
        self._empty_bell()
        names = self._list_folder()
        for name in names:
            if spool_file := _SPOOL_FILE.fullmatch(name):
                spool = self._process_named(spool_file["spool"], int(spool_file["pid"])).spool
                spool.newest = max(spool.newest, int(spool_file["number"]))
            elif name.startswith(folder.FACT):
                self.facts.add(name.removeprefix(folder.FACT))
        # A loss that was told before a request was made has to be known before that is answered.
        self._empty_bell()
        if folder.LOST in self.facts:
            self._note_loss()
        return [name for name in names if name.startswith((folder.FLUSH, folder.FINISH))]

    def read(self, seconds: float = math.inf) -> bool:
        """Hand over what has been written so far, or as much as fits in the time. False if there was none."""
        return self._read(list(self._processes.values()), monotonic() + seconds)

    def end_dead_processes(self) -> None:
        """Read the rest of each process that is gone, and end the steps that it left open."""
        for name, process in list(self._processes.items()):
            if process.spool.is_alive():
                continue
            self._read([process], math.inf)
            for message in process.open_steps.terminate():
                self._hand_over(process, message, msgspec.msgpack.encode(message))
            process.spool.close()
            del self._processes[name]

    def answer(self, request: str, *, is_met: bool = True) -> None:
        path = os.path.join(self._path, request)
        with contextlib.suppress(OSError):
            if is_met:
                os.unlink(path)
            else:
                os.rename(path, os.path.join(self._path, folder.FAILED + request))

    def close(self) -> None:
        os.close(self._bell)
        for process in self._processes.values():
            process.spool.close()

    def _empty_bell(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if folder.LOSS in os.read(self._bell, _BELL_BYTES):
                self._note_loss()

    def _list_folder(self) -> list[str]:
        """Put back what a cleaner of temporary files has removed. The files that are open still work."""
        with contextlib.suppress(FileNotFoundError):
            names = os.listdir(self._path)
            if folder.BELL in names:
                return names
        # If the cleaner is still at work, the next look tries again.
        with contextlib.suppress(OSError):
            bell = folder.make_missing_parts(self._path)
            os.dup2(bell, self._bell, inheritable=False)
            os.close(bell)
        return []

    def _process_named(self, name: str, pid: int) -> _TracedProcess:
        if name not in self._processes:
            for earlier in self._processes.values():
                if earlier.spool.pid == pid:
                    earlier.spool.process = None  # It has become a new Python.
            is_owner = pid == self._owner_pid
            process = self._owner if is_owner else process_with(pid, started_since=self.started_at)
            stays_open = len(self._processes) < self._max_open_spools
            spool = Spool(os.path.join(self._path, name), pid, process, stays_open=stays_open)
            self._processes[name] = _TracedProcess(spool)
        return self._processes[name]

    def _read(self, processes: list[_TracedProcess], deadline: float) -> bool:
        """The oldest frame comes first, whichever process wrote it: the cache judge needs calls in order."""
        had_frames = False
        for frame in heapq.merge(*map(self._frames_of, processes), key=attrgetter("time_ns")):
            had_frames, frame.process.next_frame = True, None
            try:
                self._take_frame(frame)
            except Exception:
                record_fault()
                self._note_loss()
            if monotonic() > deadline:
                break
        if any(process.spool.has_lost_frames for process in processes):
            self._note_loss()
        return had_frames

    def _frames_of(self, process: _TracedProcess) -> Iterator[_Frame]:
        if process.next_frame:
            yield process.next_frame
        for kind, content in process.spool.frames():
            try:
                message = read_message(content) if kind not in (NOTICE, RECORDING) else None
            except Exception:
                record_fault()
                self._note_loss()
                continue
            process.next_frame = _Frame(process, kind, content, message)
            yield process.next_frame

    def _take_frame(self, frame: _Frame) -> None:
        if frame.message:
            encoded = frame.content
            if self._assessor.complete(frame.message.step):
                encoded = msgspec.msgpack.encode(frame.message)
            frame.process.open_steps.follow(frame.message)
            self._hand_over(frame.process, frame.message, encoded)
        elif frame.kind == RECORDING:
            self._receiver.take_recording(frame.content)
        else:
            self._receiver.take_notice(frame.content.decode(errors="replace"))

    def _hand_over(self, process: _TracedProcess, message: Message, encoded: bytes) -> None:
        self._receiver.take_step(message, encoded, from_child=process.spool.pid != self._owner_pid)

    def _note_loss(self) -> None:
        if not self.has_lost_frames:
            self.has_lost_frames = True
            self._receiver.note_loss()
