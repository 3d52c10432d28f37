"""Measure the CPU that tracing adds, for otel-claude-agent and its peers, and print Markdown tables."""

import argparse
import os
import platform
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.overhead.results import Row, table
from benchmarks.overhead.rounds import measure
from benchmarks.overhead.startup import measure_commands, measure_first_call
from benchmarks.overhead.subjects import OURS, PEERS, PINS, Subject
from benchmarks.overhead.worker import Case
from benchmarks.overhead.workloads import WORKLOADS


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)

    def choice(flag: str, choices: Iterable[str]) -> None:
        names = list(choices)
        text = f"any of {', '.join(names)} (default: all)"
        parser.add_argument(flag, nargs="*", choices=names, default=names, metavar="NAME", help=text)

    choice("--tables", ("content-off", "content-on", "start", "commands"))
    choice("--workloads", WORKLOADS)
    choice("--styles", ("sync", "async"))
    choice("--peers", (peer.name for peer in PEERS))
    parser.add_argument("--seconds", type=float, default=5, help="of rounds for each row (default: 5)")
    return parser.parse_args()


def _describe_setup() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return (
        f"- Hardware: {next(models, platform.machine())}, {os.cpu_count()} cores, {platform.system()}."
        f" Load average at the start: {os.getloadavg()[0]:.1f}\n"
        f"- Versions: Python {platform.python_version()}, {', '.join(PINS).replace('==', ' ')}\n"
    )


def _rows(arguments: argparse.Namespace, subjects: list[Subject], *, content: bool) -> Iterator[Row]:
    for name in arguments.workloads:
        workload = WORKLOADS[name]
        for style in arguments.styles:
            if style == "sync" or workload.call_async:
                print(f"{name}, {style}, content {'on' if content else 'off'}", file=sys.stderr)
                figures = measure(Case(workload, style == "async", content), subjects, arguments.seconds)
                yield Row(workload.title + (", async" if style == "async" else ""), figures)


def main() -> None:
    arguments = _parse_arguments()
    subjects = [OURS, *(peer for peer in PEERS if peer.name in arguments.peers)]
    print(_describe_setup(), flush=True)
    our_gaps: set[str] = set()
    for state in ("off", "on"):
        if f"content-{state}" in arguments.tables:
            rows = list(_rows(arguments, subjects, content=state == "on"))
            print(table(f"Content {state}: CPU added to a call, µs", rows, with_ratios=True), flush=True)
            our_gaps.update(gap for row in rows for gap in row.figures[OURS.name].gaps)
    if "start" in arguments.tables:
        print(table("Start: added CPU, ms", measure_first_call(subjects)), flush=True)
    if "commands" in arguments.tables:
        print(table("Commands: elapsed time, ms", measure_commands()), flush=True)
    if our_gaps:
        raise SystemExit(f"otel-claude-agent did less than the whole job: {', '.join(sorted(our_gaps))}.")


if __name__ == "__main__":
    main()
