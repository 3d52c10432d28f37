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
from benchmarks.overhead.evidence import NO_SPANS, model_calls, span_gaps
from benchmarks.overhead.exporting import Collector, open_run
from benchmarks.overhead.results import DELIVERY, Figure, added, undisturbed
from benchmarks.overhead.subjects import BASELINE, CONTROL, OURS, Subject
from benchmarks.overhead.worker import Case, Export, Worker

_WARM_UP_ROUNDS = 5
_FEWEST_ROUNDS = 10


def _serve(subject: Subject, case: Case, export: Export | None, pipe: Connection) -> None:
    if hasattr(os, "sched_setaffinity"):
        # Cores differ in speed from moment to moment.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    worker = Worker(subject, case, export)
    # A full collection of everything imported would land in one batch at random.
    gc.freeze()
    while True:
        method, arguments = pipe.recv()
        pipe.send(getattr(worker, method)(*arguments))


@contextmanager
def _start(subject: Subject, case: Case, export: Export | None) -> Iterator[Connection]:
    """A fork begins with the libraries imported, and laid out in memory as in every other worker."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_serve, args=(subject, case, export, theirs))
    process.start()
    theirs.close()
    try:
        yield ours
    except EOFError:
        raise SystemExit("A worker failed; its error is above.") from None
    finally:
        process.kill()
        process.join()


def _ask(pipe: Connection, method: str, *arguments: object) -> Any:
    pipe.send((method, arguments))
    return pipe.recv()


class _Contest:
    """The workers of one case, and the collector and the run that they export to."""

    def __init__(self, case: Case, subjects: Sequence[Subject], stack: ExitStack) -> None:
        self._case = case
        self._exchanges, self._order = case.workload.traffic(Conversations()), Random(0)
        self._collector = stack.enter_context(Collector())
        self._run = None
        if case.is_exported:
            self._run = stack.enter_context(open_run(self._collector.url_for(OURS.name)))
        self._pipes = {
            each.name: stack.enter_context(_start(each, case, self._export_of(each))) for each in subjects
        }
        # After the forks, which must not copy a thread.
        stack.enter_context(self._collector.serving())
        self.calls = 0

    def _export_of(self, subject: Subject) -> Export | None:
        return Export(self._collector.url_for(subject.name), self._run.variables) if self._run else None

    def one_round(self) -> dict[str, float]:
        calls = self._case.pack(self._exchanges, 1 + self._case.workload.batch)
        self.calls += len(calls)
        names = self._order.sample([*self._pipes], len(self._pipes))
        return {name: _ask(self._pipes[name], "time", calls) for name in names}

    def exporting_ns(self) -> dict[str, float]:
        """The CPU that each worker, and our delivery process, has spent on exporting so far."""
        if self._run is None:
            return {}
        spent = {name: _ask(pipe, "finish_exporting") for name, pipe in self._pipes.items()}
        return spent | {DELIVERY: self._run.delivery_cpu_ns()}

    def gaps(self, subjects: Sequence[Subject]) -> dict[str, list[str]]:
        """Makes one more call, and says what each subject leaves out of it."""
        case, exchange = self._case, next(self._exchanges)
        (call,) = case.pack(iter([exchange]), 1)
        found = {}
        for subject in subjects:
            arrived = len(model_calls(self._collector.take_spans(subject.name)))
            spans = _ask(self._pipes[subject.name], "spans_of", call)
            found[subject.name] = span_gaps(
                spans + self._collector.take_spans(subject.name),
                exchange,
                content=case.content,
                streamed=case.workload.is_streamed,
                ours=subject is OURS,
            )
            if case.is_exported and 0 < arrived < self.calls * len(exchange.replies):
                found[subject.name].append("spans lost on the way")
        return found


def measure(case: Case, subjects: Sequence[Subject], seconds: float) -> dict[str, Figure]:
    """The microseconds of an untraced call, and those that each subject adds."""
    tracers = [subject for subject in subjects if case.workload.library in subject.instrumentors]
    with ExitStack() as stack:
        contest = _Contest(case, (BASELINE, *tracers, CONTROL), stack)
        for _ in range(_WARM_UP_ROUNDS):
            contest.one_round()
        spent_before, calls_before = contest.exporting_ns(), contest.calls
        rounds, deadline = [], monotonic() + seconds
        while len(rounds) < _FEWEST_ROUNDS or monotonic() < deadline:
            rounds.append(contest.one_round())
        # An exporter works in rare bursts, which a median of rounds would leave out.
        exporting = {
            name: (spent - spent_before[name]) / (contest.calls - calls_before) / 1000
            for name, spent in contest.exporting_ns().items()
        }
        gaps = contest.gaps(tracers)
    figures = {BASELINE.name: Figure(undisturbed([each[BASELINE.name] for each in rounds]))}
    for subject in (*tracers, CONTROL):
        found = tuple(gaps.get(subject.name, ()))
        pairs = [(each[BASELINE.name], each[subject.name]) for each in rounds]
        figures[subject.name] = Figure(
            added(pairs) + exporting.get(subject.name, 0), found, NO_SPANS not in found
        )
    if DELIVERY in exporting:
        figures[DELIVERY] = Figure(exporting[DELIVERY])
    return figures
