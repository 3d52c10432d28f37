"""Measure the CPU that tracing adds, for otel-claude-agent and its peers, and print Markdown tables."""

import argparse
import os
import platform
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.overhead.results import Row, table
from benchmarks.overhead.rounds import measure
from benchmarks.overhead.startup import measure_commands, measure_first_call, measure_one_call
from benchmarks.overhead.subjects import OURS, PEERS, PINS, Subject
from benchmarks.overhead.worker import Case
from benchmarks.overhead.workloads import WORKLOADS


class _Table(NamedTuple):
    title: str
    content: bool
    is_exported: bool = False


_TABLES = {
    "run": _Table("Under `run --otlp`, beside the peers with their batch exporter", False, is_exported=True),
    "content-off": _Table("The program's own provider, content off", False),
    "content-on": _Table("The program's own provider, content on", True),
}
_QUICK = {"tables": ["run"], "styles": ["sync"], "peers": ["official", "traceloop"], "seconds": 1.5}


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)

    def choice(flag: str, choices: Iterable[str]) -> None:
        names = list(choices)
        text = f"any of {', '.join(names)} (default: all)"
        parser.add_argument(flag, nargs="*", choices=names, default=names, metavar="NAME", help=text)

    choice("--tables", (*_TABLES, "start", "commands"))
    choice("--workloads", WORKLOADS)
    choice("--styles", ("sync", "async"))
    choice("--peers", (peer.name for peer in PEERS))
    parser.add_argument("--seconds", type=float, default=3, help="of rounds for each row (default: 3)")
    parser.add_argument("--quick", action="store_true", help="the first table, sync, beside two peers")
    if parser.parse_args().quick:
        parser.set_defaults(**_QUICK)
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


def _rows(arguments: argparse.Namespace, subjects: list[Subject], shown: _Table) -> Iterator[Row]:
    for name in arguments.workloads:
        workload = WORKLOADS[name]
        # The peers are slowest on streams, which would flatter the headline.
        if shown.is_exported and workload.is_streamed:
            continue
        for style in arguments.styles:
            if style == "sync" or workload.call_async:
                print(f"{shown.title}: {name}, {style}", file=sys.stderr)
                case = Case(workload, style == "async", shown.content, shown.is_exported)
                figures = measure(case, subjects, arguments.seconds)
                yield Row(workload.title + (", async" if style == "async" else ""), figures)


def main() -> None:
    arguments = _parse_arguments()
    subjects = [OURS, *(peer for peer in PEERS if peer.name in arguments.peers)]
    print(_describe_setup(), flush=True)
    our_gaps: set[str] = set()
    for name, shown in _TABLES.items():
        if name in arguments.tables:
            rows = list(_rows(arguments, subjects, shown))
            print(table(f"{shown.title}: CPU added to a call, µs", rows, with_ratios=True), flush=True)
            our_gaps.update(gap for row in rows for gap in row.figures[OURS.name].gaps)
    if "start" in arguments.tables:
        print(table("Start: added CPU, ms", measure_first_call(subjects)), flush=True)
    if "commands" in arguments.tables:
        print(table("Commands: elapsed time, ms", measure_commands()), flush=True)
        print(measure_one_call(), flush=True)
    if our_gaps:
        raise SystemExit(f"otel-claude-agent did less than the whole job: {', '.join(sorted(our_gaps))}.")


if __name__ == "__main__":
    main()
