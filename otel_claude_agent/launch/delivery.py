"""The side process of `otel-claude run`. It exports, saves, prints and sums up for every traced process."""

from __future__ import annotations

import contextlib
import fcntl
import json
import logging
import os
import select
import shutil
import sys
import threading
import time
from dataclasses import dataclass, field

import msgspec
import psutil

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.guard import guarded, logger
from otel_claude_agent.core.settings import Settings
from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.wording import visible
from otel_claude_agent.export import EXIT_SECONDS
from otel_claude_agent.export.destinations import Destinations
from otel_claude_agent.export.feed import Message, Moment, read_message
from otel_claude_agent.launch.channel import NOTICE, QUIET_SECONDS, RECORDING, RUNS_VARIABLE
from otel_claude_agent.launch.spools import Spool, is_running, process_with
from otel_claude_agent.launch.tapes import Tape, TapeDeck
from otel_claude_agent.spans import names

_TICK_SECONDS = 0.1
_SLICE_SECONDS = 0.1
"""A backlog is read for this long before the folder is looked at again."""
_LINGER_SECONDS = 1.0
"""For a process that the last traced one has just started, and that has yet to make itself known."""
_FLUSH_SECONDS = 60
_MAX_OPEN_STEPS = 100_000


@dataclass
class _Traced:
    spool: Spool
    open_steps: dict[str, Message] = field(default_factory=dict)


class Delivery:
    def __init__(
        self,
        folder: str,
        bell: int,
        owner: int,
        destinations: Destinations,
        hint: str | None,
        deck: TapeDeck | None,
    ) -> None:
        self._deck = deck
        self._folder, self._bell, self._destinations, self._hint = folder, bell, destinations, hint
        self._owner_pid, self._owner = owner, process_with(owner)
        self._started = psutil.Process().create_time()
        self._traced: dict[str, _Traced] = {}
        self._flushing: set[str] = set()
        self._warnings: set[bytes] = set()
        self._saw_a_call = self._has_concluded = False
        self._checked_at = 0.0

    def serve(self) -> None:
        was_busy = True
        while True:
            was_busy = self._wait(2 * QUIET_SECONDS if was_busy else _TICK_SECONDS)
            requests = self._look()
            finishes = [name for name in requests if name.startswith("finish-")]
            is_due = time.monotonic() - self._checked_at >= _TICK_SECONDS
            if not self._has_concluded and (finishes or (is_due and not is_running(self._owner))):
                self._conclude(self._asked_at(finishes) + EXIT_SECONDS)
                if not self._is_needed():
                    return
                self._let_go_of_stderr()
            elif requests:
                self._read(float("inf"))
            else:
                was_busy |= self._read(time.monotonic() + _SLICE_SECONDS)
            self._answer(requests)
            if is_due:
                self._bury_the_dead(float("inf"))
            if self._has_concluded and not self._traced and self._wind_down():
                return

    def _wait(self, seconds: float) -> bool:
        """Whether there is work about."""
        stderr = self._destinations.stderr
        if stderr.backlog:
            stderr.write_backlog()
        was_rung = select.select((self._bell,), (), (), seconds)[0] and os.read(self._bell, 65536)
        return bool(was_rung or stderr.backlog)

    def _look(self) -> list[str]:
        """Take note of new processes, and return the new requests."""
        listed = os.listdir(self._folder)
        for name in listed:
            kind, _, rest = name.partition("-")
            pid, spool_name = rest.partition("-")[0], name.rpartition("-")[0]
            if kind == "spool" and pid.isdecimal() and spool_name not in self._traced:
                self._add_process(spool_name, int(pid))
        return [
            name for name in listed if name.startswith(("flush-", "finish-")) and name not in self._flushing
        ]

    def _add_process(self, name: str, pid: int) -> None:
        for earlier in self._traced.values():
            if earlier.spool.pid == pid:
                earlier.spool.process = None  # It has become a new Python.
        process = self._owner if pid == self._owner_pid else process_with(pid, started_since=self._started)
        self._traced[name] = _Traced(Spool(os.path.join(self._folder, name), pid, process))

    def _read(self, deadline: float) -> bool:
        """Whether there was anything to read."""
        traced, had_frames = list(self._traced.values()), False
        for position, each in enumerate(traced):
            # An even share of the time that is left, so that a busy process does not starve the others.
            now = time.monotonic()
            had_frames |= self._read_one(each, now + (deadline - now) / (len(traced) - position))
        return had_frames

    def _read_one(self, traced: _Traced, deadline: float) -> bool:
        had_frames = False
        for kind, content in traced.spool.frames():
            had_frames = True
            if kind == NOTICE:
                self._print_notice(content)
            elif kind == RECORDING and self._deck:
                self._deck.take(content)
            else:
                self._take(traced, content)
            if time.monotonic() > deadline:
                break
        return had_frames

    def _print_notice(self, text: bytes) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._destinations.stderr.print(visible(text.decode(errors="replace"), 2000))

    @guarded
    def _take(self, traced: _Traced, encoded: bytes) -> None:
        message = read_message(encoded)
        step = message.step
        self._saw_a_call |= step.scope == names.SCOPE
        if message.moment is Moment.ENDED:
            traced.open_steps.pop(step.span_id, None)
            if above := traced.open_steps.get(step.parent_id or ""):
                _add_to_agent(above.step, step)
        elif earlier := traced.open_steps.get(step.span_id):
            earlier.step.attributes |= step.attributes
            earlier.step.events, earlier.step.parent_id = step.events, step.parent_id
        elif len(traced.open_steps) < _MAX_OPEN_STEPS:
            traced.open_steps[step.span_id] = message
        self._destinations.take(message, encoded, from_child=traced.spool.pid != self._owner_pid)

    def _bury_the_dead(self, deadline: float) -> None:
        self._checked_at = time.monotonic()
        for name, traced in list(self._traced.items()):
            if traced.spool.is_alive():
                continue
            self._read_one(traced, deadline)
            # Innermost first.
            for message in reversed(list(traced.open_steps.values())):
                self._take(traced, _terminated(message))
            traced.spool.close()
            del self._traced[name]

    def _answer(self, requests: list[str]) -> None:
        for name in requests:
            if name.startswith("finish-"):
                self._settle(name, has_arrived=True)
            else:
                self._flushing.add(name)
                threading.Thread(target=self._flush, args=(name,), daemon=True).start()

    def _flush(self, name: str) -> None:
        self._settle(name, self._destinations.flush(time.monotonic() + _FLUSH_SECONDS))
        self._flushing.discard(name)

    def _settle(self, name: str, has_arrived: bool) -> None:
        path = os.path.join(self._folder, name)
        with contextlib.suppress(OSError):
            os.unlink(path) if has_arrived else os.rename(path, os.path.join(self._folder, f"failed-{name}"))

    def _asked_at(self, requests: list[str]) -> float:
        """By the monotonic clock. A short program may end before this process is up, and waits from then."""
        with contextlib.suppress(OSError, IndexError):
            waited = time.time() - os.lstat(os.path.join(self._folder, requests[0])).st_mtime
            return time.monotonic() - min(max(waited, 0), _LINGER_SECONDS)
        return time.monotonic()

    def _conclude(self, deadline: float) -> None:
        self._has_concluded = True
        while self._read(deadline) and time.monotonic() < deadline and not self._others_are_writing():
            pass
        if time.monotonic() >= deadline:
            self._destinations.stderr.notice("time ran out before all spans had been read")
        self._bury_the_dead(deadline)
        if not self._saw_a_call and not os.path.exists(os.path.join(self._folder, "fact-not-started")):
            self._destinations.stderr.notice(f"no Claude call was seen{self._why_nothing_was_seen()}")
        self._destinations.conclude(deadline)
        if self._deck:
            # A tape must be whole, however long that takes.
            self._read(float("inf"))
            self._deck.conclude()

    def _others_are_writing(self) -> bool:
        return any(
            each.spool.pid != self._owner_pid and each.spool.is_alive() for each in self._traced.values()
        )

    def _is_needed(self) -> bool:
        """Whether any process but the owner is left of the run, be it only about to start."""
        if self._others_are_writing():
            return True
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_new = process.create_time() >= self._started and process.pid != self._owner_pid
                if is_new and self._folder in process.environ().get(RUNS_VARIABLE, ""):
                    return True
        return False

    def _wind_down(self) -> bool:
        """After the last traced process. False if another has appeared meanwhile."""
        began = time.monotonic()
        self._destinations.flush(began + EXIT_SECONDS)
        time.sleep(max(began + _LINGER_SECONDS - time.monotonic(), 0))
        self._look()
        return not self._traced

    def _let_go_of_stderr(self) -> None:
        """Whoever reads it waits for its end, which must not wait for a daemon that the run leaves behind."""
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for descriptor in (1, 2):
            os.dup2(nowhere, descriptor)

    def _why_nothing_was_seen(self) -> str:
        facts = {name.removeprefix("fact-") for name in os.listdir(self._folder) if name.startswith("fact-")}
        if "not-installed" in facts:
            with open(os.path.join(self._folder, "fact-not-installed"), opener=_not_following) as file:
                return f": otel-claude-agent is not installed in {visible(file.read(1000), 1000)}"
        if self._hint:
            return f": {self._hint}"
        why = (
            ""
            if "imported" in facts
            else ": no request went through anthropic, claude_agent_sdk, boto3 or httpx"
        )
        uncovered = sorted(name.removeprefix("uncovered-") for name in facts if name.startswith("uncovered-"))
        if uncovered:
            why += (
                f". The program imported {visible(', '.join(uncovered), 300)}, whose requests are not traced"
            )
        return why


def _not_following(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _add_to_agent(above: Step, ended: Step) -> None:
    """Keep what will be known of an agent if its process is killed."""
    if above.attributes.get(names.OPERATION) == names.INVOKE_AGENT:
        above.end_ns = ended.end_ns
        if (cost := ended.attributes.get(names.COST)) is not None:
            above.attributes[names.TOTAL_COST] = round(above.attributes.get(names.TOTAL_COST, 0) + cost, 10)


def _terminated(message: Message) -> bytes:
    """The end of a step whose process is gone."""
    step = message.step
    message.moment = Moment.ENDED
    # A loop that was written by hand ends at its last step.
    if not (step.attributes.get(names.AGENT_INFERRED) and step.end_ns):
        step.end_ns, step.failed = max(time.time_ns(), step.start_ns), True
        step.attributes[names.ERROR_TYPE] = "terminated"
    if step.attributes.get(names.OPERATION) == names.CHAT:
        step.attributes[names.FINISH_REASONS] = ["error"]
    return msgspec.msgpack.encode(message)


def main() -> None:
    """Its orders come on stdin, since they may hold a password."""
    orders = json.load(sys.stdin)
    folder = orders["folder"]
    try:
        destinations = Destinations(Settings(**orders["settings"]), orders["saved_descriptor"])
        # Cleaners of the temporary folder leave a locked one alone.
        fcntl.flock(os.open(os.path.dirname(folder), os.O_RDONLY), fcntl.LOCK_SH)
        handler = logging.Handler()
        handler.emit = lambda record: destinations.stderr.print(record.getMessage())  # type: ignore[method-assign]
        logger.addHandler(handler)
        # The deck has told `run` of a tape that cannot be used.
        with contextlib.suppress(InputError):
            deck = orders["tape"] and TapeDeck(Tape(*orders["tape"]), orders["tape_pipe"], folder)
            guarded(
                Delivery(folder, orders["bell"], orders["owner"], destinations, orders["hint"], deck).serve
            )()
    finally:
        # This also meets the request to finish.
        shutil.rmtree(os.path.dirname(folder), ignore_errors=True)
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    os._exit(0)  # An export that hangs must not keep us.


if __name__ == "__main__":
    main()
