"""Measures what is paid once: `instrument()`, and the start of each command."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter

from benchmarks.overhead.environments import CHECKOUT, program, variables
from benchmarks.overhead.plan import HALF, Target
from benchmarks.overhead.results import Figure, Row, Table, undisturbed
from benchmarks.overhead.subjects import CONTROL, OURS, Subject

_INSTRUMENT_RUNS = 5
_COMMAND_RUNS = 15


def _run(command: list[str], subject: Subject, home: Path, *, cwd: Path) -> str:
    finished = subprocess.run(command, cwd=cwd, env=variables(home, subject), capture_output=True, text=True)
    if finished.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{finished.stderr}")
    return finished.stdout


def _first_use(subject: Subject, home: Path) -> list[float]:
    command = [program(subject), "-m", "benchmarks.overhead.first_use", subject.name]
    return json.loads(_run(command, subject, home, cwd=CHECKOUT))


def measure_instrument(subjects: Sequence[Subject], home: Path) -> Table:
    """The second row counts what a subject puts off until the first call."""
    instrumentors = [subject for subject in subjects if subject.module]
    runs: dict[str, list[list[float]]] = {}
    for subject in [*instrumentors, CONTROL] * _INSTRUMENT_RUNS:
        runs.setdefault(subject.name, []).append(_first_use(subject, home))

    def added_ms(step: int) -> dict[str, Figure]:
        times = {name: undisturbed([run[step] for run in each]) for name, each in runs.items()}
        return {subject.name: Figure(times[subject.name] - times[CONTROL.name]) for subject in instrumentors}

    rows = [
        Row("Import and `instrument()`", added_ms(0), HALF),
        Row("The same and the first call", added_ms(1), None),
    ]
    return Table("Start, with `anthropic` already imported: added CPU", "ms", rows)


def _elapsed_ms(command: list[str], expected: str, home: Path) -> float:
    start = perf_counter()
    output = _run(command, OURS, home, cwd=home)
    elapsed = perf_counter() - start
    if expected not in output:
        raise SystemExit(f"{' '.join(command)} did not print {expected!r}.")
    return elapsed * 1000


def measure_commands(home: Path) -> Table:
    cli = program(OURS, "otel-claude")
    hello = [program(OURS), "-c", "print('hello')"]
    _run([cli, "demo", "--save", "demo.jsonl"], OURS, home, cwd=home)
    commands = (
        (hello, "hello"),
        ([cli, "run", "--", *hello], "hello"),
        ([cli, "--help"], "show"),
        ([cli, "show", "demo.jsonl"], "claude-"),
    )
    rounds = [[_elapsed_ms(*command, home) for command in commands] for _ in range(_COMMAND_RUNS)]
    alone, under_run, usage, show = map(undisturbed, zip(*rounds, strict=True))
    rows = [
        Row(title, {OURS.name: Figure(value)}, Target(limit, relative=False))
        for title, value, limit in (
            ("Added by `otel-claude run` to a program with no Claude SDK", under_run - alone, 150),
            ("`otel-claude --help`", usage, 300),
            ("`otel-claude show` on the demo's trace", show, 300),
        )
    ]
    return Table("Commands: elapsed time", "ms", rows)
