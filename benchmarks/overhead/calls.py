"""Measures the CPU added to calls. The subjects take turns, so all of them meet the same machine."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.overhead.environments import CHECKOUT, program, variables
from benchmarks.overhead.plan import WORKLOAD_TITLES, Mode
from benchmarks.overhead.results import Figure, Row, Table, added
from benchmarks.overhead.subjects import Subject


@dataclass(frozen=True)
class Selection:
    subjects: Sequence[Subject]
    workloads: Sequence[str]
    styles: Sequence[str]
    rounds: int
    whole_sdk: bool
    profile: bool


@dataclass(frozen=True)
class _Worker:
    subject: Subject
    process: subprocess.Popen[str]

    def ask(self, *request: object) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise SystemExit(f"The worker for {self.subject.title} failed; its error is above.")
        return json.loads(answer)


@contextmanager
def _start(subject: Subject, mode: Mode, home: Path, *, whole_sdk: bool) -> Iterator[_Worker]:
    arguments = [subject.name, mode.name, "whole" if whole_sdk else "stubbed"]
    with subprocess.Popen(
        [program(subject), "-m", "benchmarks.overhead.worker", *arguments],
        cwd=CHECKOUT,
        env=variables(home, subject, content=mode.content),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield _Worker(subject, process)


def _round(workers: list[_Worker]) -> list[tuple[float, float]]:
    """A (baseline, traced) pair from each. Both orders are averaged, since a turn starts on cold caches."""
    turns = [[worker.ask("turn", traced_first) for worker in workers] for traced_first in (False, True)]
    return [((ab[0] + ba[0]) / 2, (ab[1] + ba[1]) / 2) for ab, ba in zip(*turns, strict=True)]


def _figures(workers: list[_Worker], workload: str, style: str, count: int) -> dict[str, Figure]:
    checks = [worker.ask("begin", workload, style) for worker in workers]
    rounds = [_round(workers) for _ in range(count)]
    return {
        worker.subject.name: Figure(added(pairs), tuple(check["gaps"]), check["valid"])
        for worker, check, pairs in zip(workers, checks, zip(*rounds, strict=True), strict=True)
    }


def measure_calls(mode: Mode, selection: Selection, home: Path) -> Table:
    cells = [
        (workload, style)
        for workload in selection.workloads
        if workload in mode.targets
        for style in selection.styles
    ]
    table = Table(f"{mode.title}: added CPU per call", "µs", [])
    if not cells:
        return table
    with ExitStack() as stack:
        workers = [
            stack.enter_context(_start(subject, mode, home, whole_sdk=selection.whole_sdk))
            for subject in selection.subjects
        ]
        for workload, style in cells:
            print(f"{mode.name}: {workload}, {style}", file=sys.stderr)
            figures = _figures(workers, workload, style, selection.rounds)
            table.rows.append(Row(f"{WORKLOAD_TITLES[workload]}, {style}", figures, mode.targets[workload]))
            if selection.profile:
                for worker in workers:
                    print(worker.subject.title, worker.ask("profile"), file=sys.stderr)
    return table
