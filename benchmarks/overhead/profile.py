"""Time otel-claude-agent alone on one workload and show where the time goes. It needs no peer installed."""

import argparse
import cProfile
import os
import pstats
from collections import defaultdict
from contextlib import ExitStack
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.overhead.conversations import Conversations
from benchmarks.overhead.exporting import Collector, open_run
from benchmarks.overhead.results import Row, table
from benchmarks.overhead.rounds import measure
from benchmarks.overhead.subjects import OURS, SUBJECTS, scratch_variables
from benchmarks.overhead.worker import Case, Export, Worker
from benchmarks.overhead.workloads import WORKLOADS

_BATCHES = 40
_COLUMNS = ("times", "own", "total")


def _export_for(case: Case, stack: ExitStack) -> Export | None:
    if not case.is_exported:
        return None
    collector = stack.enter_context(Collector())
    stack.enter_context(collector.serving())
    url = collector.url_for(OURS.name)
    return Export(url, stack.enter_context(open_run(url)).variables)


def _print_profile(case: Case, export: Export | None, order: str, lines: int) -> None:
    worker, exchanges = Worker(OURS, case, export), case.workload.traffic(Conversations())
    calls = case.workload.batch
    worker.time(case.pack(exchanges, 5 * calls))
    samples = defaultdict(list)
    for _ in range(_BATCHES):
        profile = cProfile.Profile(builtins=False)
        profile.runcall(worker.run, worker.expect(case.pack(exchanges, calls)))
        for (path, line, function), (_, times, own, total, _) in pstats.Stats(profile).stats.items():
            if "/otel_claude_agent/" in path or "/opentelemetry/" in path:
                name = f"{'/'.join(path.split('/')[-2:])}:{line} {function}"
                samples[name].append((times / calls, own / calls * 1e6, total / calls * 1e6))
    # The profiler's clock runs on while another process has the core, so a mean would mislead.
    rows = [
        (*(median(column) * len(each) / _BATCHES for column in zip(*each, strict=True)), name)
        for name, each in samples.items()
    ]
    print("For each call, under the profiler, which slows Python code two or three times:")
    print(f"{'times':>7} {'own µs':>8} {'total µs':>9}")
    for row in sorted(rows, key=lambda row: -row[_COLUMNS.index(order)])[:lines]:
        print("{:7.1f} {:8.1f} {:9.1f}  {}".format(*row))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead.profile", description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--content", action="store_true")
    parser.add_argument("--run", action="store_true", help="under `run --otlp`, with content off")
    parser.add_argument("--async", action="store_true", dest="is_async")
    parser.add_argument("--seconds", type=float, default=2, help="of timing for each workload (default: 2)")
    parser.add_argument("--sort", choices=_COLUMNS, default="own")
    parser.add_argument("--lines", type=int, default=30, help="of the last workload's profile (default: 30)")
    arguments = parser.parse_args()
    workloads = [WORKLOADS[name] for name in arguments.workloads]
    cases = [
        Case(each, arguments.is_async and bool(each.call_async), arguments.content, arguments.run)
        for each in workloads
    ]
    with TemporaryDirectory() as home, ExitStack() as stack:
        variables = scratch_variables(home)
        os.environ.clear()
        os.environ.update(variables)
        # The SDK's own tracing is there as a yardstick, since a busy machine slows both alike.
        subjects = [OURS, SUBJECTS["sdk"]]
        rows = [Row(case.workload.title, measure(case, subjects, arguments.seconds)) for case in cases]
        print(table("CPU added to a call, µs", rows))
        if arguments.lines:
            _print_profile(cases[-1], _export_for(cases[-1], stack), arguments.sort, arguments.lines)


if __name__ == "__main__":
    main()
