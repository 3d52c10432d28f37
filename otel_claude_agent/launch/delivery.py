"""The side process of `otel-claude run`. It exports, saves, prints and sums up for every traced process."""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
import resource
import sys
import threading
import time

import psutil

from otel_claude_agent.core.clock import monotonic
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.guard import logger, record_fault
from otel_claude_agent.core.system import reserve_standard_descriptors
from otel_claude_agent.export import EXIT_SECONDS
from otel_claude_agent.export.destinations import Destinations
from otel_claude_agent.launch import folder
from otel_claude_agent.launch.channel import QUIET_SECONDS
from otel_claude_agent.launch.channel_reader import ChannelReader
from otel_claude_agent.launch.no_calls import no_call_notice
from otel_claude_agent.launch.orders import Orders
from otel_claude_agent.launch.receiver import RunReceiver
from otel_claude_agent.launch.run_config import RUNS_VARIABLE
from otel_claude_agent.launch.tapes import TapeDeck

_TICK_SECONDS = 0.1
"""How often the folder is looked at when nobody rings, and how long a backlog is read between two looks."""
_LINGER_SECONDS = 1.0
"""For a process that the last traced one has just started, and that has yet to make itself known."""
_FLUSH_SECONDS = 60


class DeliveryLoop:
    """The life of the delivery process: it serves the program, concludes, and then serves what is left."""

    def __init__(self, orders: Orders, destinations: Destinations, deck: TapeDeck | None) -> None:
        self._orders, self._destinations, self._deck = orders, destinations, deck
        self._receiver = RunReceiver(destinations, deck)
        self._reader = ChannelReader(orders.folder, orders.bell, orders.owner, self._receiver)
        self._flushing: set[str] = set()
        self._was_busy = True
        self._checked_at = 0.0

    def run(self) -> None:
        try:
            finishes = self._serve_until_the_program_ends()
            self._conclude(finishes)
            if self._is_anything_left_running():
                self._serve_what_is_left()
        except Exception:
            record_fault()
            self._receiver.note_loss()

    def _serve_until_the_program_ends(self) -> list[str]:
        """Returns the requests to finish, of which there are none if the program was killed."""
        while True:
            if finishes := self._serve_once():
                return finishes
            if self._check_on_processes() and not self._reader.is_owner_running():
                return []

    def _conclude(self, finishes: list[str]) -> None:
        """Finish the file and the tape, however long that takes, and print the summary."""
        reader = self._reader
        reader.look()
        reader.read()
        reader.end_dead_processes()
        if not (self._receiver.saw_a_call or reader.has_lost_frames or folder.NOT_STARTED in reader.facts):
            notice = no_call_notice(self._orders.folder, reader.facts, self._orders.untraceable)
            self._receiver.take_notice(f"otel-claude: {notice}")
        if self._deck:
            for gap in self._deck.conclude(reader.facts, has_lost_calls=reader.has_lost_frames) or ():
                self._receiver.add_gap(gap)
        self._destinations.conclude(monotonic() + EXIT_SECONDS)
        with contextlib.suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()  # The exporter `console` prints there.
        for request in finishes:
            reader.answer(request)
        if self._deck:
            self._deck.tell_outcome()

    def _serve_what_is_left(self) -> None:
        """Serve the daemons that the program has left behind, until the last has ended."""
        # Whoever reads our output waits for its end, which must not wait for a daemon.
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for descriptor in (1, 2):
            os.dup2(nowhere, descriptor)
        while True:
            for request in self._serve_once():
                self._reader.answer(request)
            self._check_on_processes()
            if not self._reader.has_processes and self._wind_down():
                return

    def _serve_once(self) -> list[str]:
        """Wait for work, and do it. Returns the requests to finish, which are left to the caller."""
        stderr = self._destinations.stderr
        if stderr.backlog:
            stderr.write_backlog()
        was_rung = self._reader.wait(2 * QUIET_SECONDS if self._was_busy else _TICK_SECONDS)
        # A flush that ends during the look must not be taken for a new one.
        known = set(self._flushing)
        requests = [request for request in self._reader.look() if request not in known]
        had_frames = self._reader.read() if requests else self._reader.read(_TICK_SECONDS)
        self._was_busy = was_rung or had_frames or bool(stderr.backlog)
        for request in requests:
            if request.startswith(folder.FLUSH):
                self._flushing.add(request)
                threading.Thread(target=self._flush, args=(request,), daemon=True).start()
        return [request for request in requests if request.startswith(folder.FINISH)]

    def _check_on_processes(self) -> bool:
        """False if it is too soon after the last check."""
        if monotonic() - self._checked_at < _TICK_SECONDS:
            return False
        self._checked_at = monotonic()
        self._reader.end_dead_processes()
        return True

    def _flush(self, request: str) -> None:
        has_arrived = self._destinations.flush(monotonic() + _FLUSH_SECONDS)
        self._reader.answer(request, is_met=has_arrived)
        self._flushing.discard(request)

    def _is_anything_left_running(self) -> bool:
        """Whether any process but the owner is left of the run, be it only about to start."""
        if self._reader.are_others_running():
            return True
        started_at = self._reader.started_at
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_new = process.create_time() >= started_at and process.pid != self._orders.owner
                if is_new and self._orders.folder in process.environ().get(RUNS_VARIABLE, ""):
                    return True
        # One may have ended since the conclusion, with spans that are still unread.
        self._reader.look()
        return self._reader.read()

    def _wind_down(self) -> bool:
        """After the last traced process. False if another has appeared meanwhile."""
        began = monotonic()
        self._destinations.drain(began + EXIT_SECONDS)
        time.sleep(max(began + _LINGER_SECONDS - monotonic(), 0))
        self._reader.look()
        return not self._reader.has_processes


def _prepare_process(orders: Orders) -> None:
    reserve_standard_descriptors()
    with contextlib.suppress(OSError, ValueError):
        # A file is held open for each traced process.
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with contextlib.suppress(OSError):
        # Most cleaners of the temporary folder leave a locked one alone.
        fcntl.flock(os.open(os.path.dirname(orders.folder), os.O_RDONLY), fcntl.LOCK_SH)


def _deliver(orders: Orders) -> None:
    _prepare_process(orders)
    destinations = Destinations(orders.settings, orders.saved_file)
    if orders.settings.trace:
        from otel_claude_agent.render.live_trace import add_live_trace

        add_live_trace(destinations)
    handler = logging.Handler()
    handler.emit = lambda record: destinations.stderr.print(record.getMessage())  # type: ignore[method-assign]
    logger.addHandler(handler)
    deck = None
    if orders.tape and orders.tape_pipe:
        try:
            deck = TapeDeck(orders.tape, orders.tape_pipe, orders.folder)
        except InputError:
            return  # The deck has told `run` why the tape cannot be used.
    DeliveryLoop(orders, destinations, deck).run()


def main() -> None:
    orders = Orders.decode(sys.stdin.buffer.read())
    try:
        _deliver(orders)
    finally:
        folder.remove_folder(orders.folder)
    os._exit(0)  # An export that hangs must not keep us.


if __name__ == "__main__":
    main()
