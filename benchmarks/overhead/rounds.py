"""Times one case. Each subject has a process, and in each round all make the same calls, in turn."""

import gc
import multiprocessing
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from random import Random
from time import monotonic
from typing import Any

from benchmarks.overhead.conversations import Conversations
from benchmarks.overhead.evidence import NO_SPANS
from benchmarks.overhead.results import Figure, added, undisturbed
from benchmarks.overhead.subjects import BASELINE, CONTROL, Subject
from benchmarks.overhead.worker import Case, Worker

_WARM_UP_ROUNDS = 5
_FEWEST_ROUNDS = 10


def _serve(subject: Subject, case: Case, pipe: Connection) -> None:
    if hasattr(os, "sched_setaffinity"):
        # Cores differ in speed from moment to moment.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    worker = Worker(subject, case)
    # A full collection of everything imported would land in one batch at random.
    gc.freeze()
    while True:
        method, argument = pipe.recv()
        pipe.send(getattr(worker, method)(argument))


@contextmanager
def _start(subject: Subject, case: Case) -> Iterator[Connection]:
    """A fork begins with the libraries imported, and laid out in memory as in every other worker."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_serve, args=(subject, case, theirs))
    process.start()
    theirs.close()
    try:
        yield ours
    except EOFError:
        raise SystemExit("A worker failed; its error is above.") from None
    finally:
        process.kill()
        process.join()


def _ask(pipe: Connection, method: str, argument: object) -> Any:
    pipe.send((method, argument))
    return pipe.recv()


def measure(case: Case, subjects: Sequence[Subject], seconds: float) -> dict[str, Figure]:
    """The microseconds of an untraced call, and those that each subject adds."""
    tracers = [subject for subject in subjects if case.workload.library in subject.instrumentors]
    exchanges, order = case.workload.traffic(Conversations()), Random(0)
    with ExitStack() as stack:
        pipes = {each.name: stack.enter_context(_start(each, case)) for each in (BASELINE, *tracers, CONTROL)}

        def one_round() -> dict[str, float]:
            calls = case.pack(exchanges, 1 + case.workload.batch)
            return {name: _ask(pipes[name], "time", calls) for name in order.sample([*pipes], len(pipes))}

        for _ in range(_WARM_UP_ROUNDS):
            one_round()
        rounds, deadline = [], monotonic() + seconds
        while len(rounds) < _FEWEST_ROUNDS or monotonic() < deadline:
            rounds.append(one_round())
        last = next(exchanges)
        gaps = {subject.name: _ask(pipes[subject.name], "check", last) for subject in tracers}
    figures = {BASELINE.name: Figure(undisturbed([each[BASELINE.name] for each in rounds]))}
    for subject in (*tracers, CONTROL):
        found = tuple(gaps.get(subject.name, ()))
        pairs = [(each[BASELINE.name], each[subject.name]) for each in rounds]
        figures[subject.name] = Figure(added(pairs), found, NO_SPANS not in found)
    return figures
