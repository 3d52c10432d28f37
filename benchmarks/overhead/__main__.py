"""Measure the CPU that tracing adds, for otel-claude-agent and its peers, and print Markdown tables."""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.overhead.calls import Selection, measure_calls
from benchmarks.overhead.environments import install
from benchmarks.overhead.plan import MODES, STYLES, WORKLOAD_TITLES
from benchmarks.overhead.report import describe_setup, render
from benchmarks.overhead.results import Table
from benchmarks.overhead.startup import measure_commands, measure_instrument
from benchmarks.overhead.subjects import CONTROL, OURS, SUBJECTS


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)

    def choice(flag: str, choices: Iterable[str]) -> None:
        names = list(choices)
        text = f"any of {', '.join(names)} (default: all)"
        parser.add_argument(flag, nargs="+", choices=names, default=names, metavar="NAME", help=text)

    choice("--subjects", SUBJECTS)
    choice("--modes", [*MODES, "instrument", "commands"])
    choice("--workloads", WORKLOAD_TITLES)
    choice("--styles", STYLES)
    parser.add_argument("--rounds", type=int, default=40, help="A/B/B/A rounds a cell (default: 40)")
    parser.add_argument("--whole-sdk", action="store_true", help="cross-check with nothing stubbed; noisier")
    parser.add_argument("--profile", action="store_true", help="also print each cell's profile on stderr")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def _measure(modes: list[str], selection: Selection, home: Path) -> Iterator[Table]:
    for name, mode in MODES.items():
        if name in modes:
            yield measure_calls(mode, selection, home)
    if "instrument" in modes and any(subject.module for subject in selection.subjects):
        install(CONTROL)
        yield measure_instrument(selection.subjects, home)
    if "commands" in modes and OURS in selection.subjects:
        yield measure_commands(home)


def main() -> None:
    arguments = _parse_arguments()
    subjects = [subject for name, subject in SUBJECTS.items() if name in arguments.subjects]
    selection = Selection(
        subjects,
        arguments.workloads,
        arguments.styles,
        arguments.rounds,
        arguments.whole_sdk,
        arguments.profile,
    )
    for subject in subjects:
        install(subject)
    print(describe_setup(subjects, selection.rounds, whole_sdk=selection.whole_sdk), flush=True)
    rows = []
    with TemporaryDirectory() as home:
        for table in _measure(arguments.modes, selection, Path(home)):
            if table.rows:
                print(render(table), flush=True)
                rows += table.rows
    if not rows:
        raise SystemExit("Nothing was measured: those modes have none of those workloads or subjects.")
    if any(row.verdict == "invalid" for row in rows):
        raise SystemExit(f"{OURS.title} did less than the whole job in the rows marked invalid.")


if __name__ == "__main__":
    main()
