"""Measure a program under `otel-claude run` and its delivery process, and print Markdown tables."""

import argparse
import pickle
import time
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.delivery import programs
from benchmarks.delivery.collectors import healthy_collector, silent_collector
from benchmarks.delivery.processes import Running, start
from benchmarks.overhead.conversations import Conversations
from benchmarks.overhead.results import added
from benchmarks.overhead.worker import Case
from benchmarks.overhead.workloads import WORKLOADS

_DESTINATIONS = ([], ["--capture-content"], ["--metrics"], ["--save", "run.jsonl"], ["--trace"])
_WARM_UP_ROUNDS, _ROUNDS, _CALLS_IN_A_ROUND = 5, 120, 9
_SETTLE_SECONDS = 2


def _time_calls(running: Running, calls: list[bytes]) -> float:
    pickle.dump(calls, running.program.stdin)
    running.program.stdin.flush()
    return running.read_number()


def steady() -> Iterator[str]:
    """The programs take turns at the same calls, so that all meet the same machine."""
    case = Case(WORKLOADS["chats"], is_async=False, content=False)
    exchanges = case.workload.traffic(Conversations())
    with ExitStack() as stack:
        collectors = [stack.enter_context(healthy_collector()) for _ in _DESTINATIONS]
        untraced = stack.enter_context(start("given_calls", None))
        traced = [
            stack.enter_context(start("given_calls", ["--otlp", url, *flags]))
            for flags, (url, _) in zip(_DESTINATIONS, collectors, strict=True)
        ]

        def take_turns(rounds: int) -> tuple[list[list[float]], list[float]]:
            """The times in each round, and each delivery process's CPU once it has caught up."""
            batches = (case.pack(exchanges, _CALLS_IN_A_ROUND) for _ in range(rounds))
            times = [[_time_calls(each, calls) for each in (untraced, *traced)] for calls in batches]
            time.sleep(_SETTLE_SECONDS)
            return times, [each.delivery_cpu_seconds() for each in traced]

        _, cpu_before = take_turns(_WARM_UP_ROUNDS)
        times, cpu_after = take_turns(_ROUNDS)
        for each in (untraced, *traced):
            each.wait()
    made = (_WARM_UP_ROUNDS + _ROUNDS) * _CALLS_IN_A_ROUND
    yield "### Under `otel-claude run`, exporting to a collector\n"
    yield (
        "| Flags | Program: added µs a call | Program: added MB | Delivery: µs a call | Delivery: MB"
        " | Delivery: ms to start | Calls that arrived |"
    )
    yield "| --- |" + " --: |" * 6
    for number, (flags, running, (_, chats)) in enumerate(
        zip(_DESTINATIONS, traced, collectors, strict=True)
    ):
        figures = (
            added([(each[0], each[number + 1]) for each in times]),
            running.peak_mb["program"] - untraced.peak_mb["program"],
            (cpu_after[number] - cpu_before[number]) * 1e6 / (_ROUNDS * _CALLS_IN_A_ROUND),
            running.peak_mb["delivery"],
            cpu_before[number] * 1000,
        )
        cells = " | ".join(f"{figure:,.0f}" for figure in figures)
        yield f"| `{' '.join(['--otlp', *flags[:1]])}` | {cells} | {len(chats):,} of {made:,} |"
    yield ""


def burst() -> Iterator[str]:
    with healthy_collector() as (url, chats), start("burst", ["--otlp", url]) as running:
        began_to_exit = running.read_number()
        exit_seconds = running.wait() - began_to_exit
    yield (
        f"- **A burst.** A program reads {programs.BATCH_RESULTS:,} batch results and exits with no flush."
        f" {len(chats):,} spans arrive, and the exit takes {exit_seconds:.1f} s."
        f" The delivery process peaks at {running.peak_mb['delivery']:.0f} MB."
    )


def silent() -> Iterator[str]:
    with start("large_prompts", None) as untraced:
        untraced.wait()
    with silent_collector() as url, start("large_prompts", ["--otlp", url, "--capture-content"]) as running:
        running.wait()
    yield (
        f"- **A collector that never answers.** A program sends {programs.LARGE_PROMPTS:,} prompts of"
        f" {programs.LARGE_PROMPT_BYTES // 1000} KB with content capture on."
        f" It peaks at {running.peak_mb['program']:.0f} MB,"
        f" against {untraced.peak_mb['program']:.0f} MB untraced."
        f" The delivery process peaks at {running.peak_mb['delivery']:.0f} MB."
    )


def tool() -> Iterator[str]:
    with healthy_collector() as (url, chats), start("large_tool_arguments", ["--otlp", url]) as running:
        growth = running.read_number()
        running.wait()
    yield (
        f"- **Large tool arguments.** A `@traced_tool` with a {programs.TOOL_ARGUMENT_BYTES // 10**6} MB"
        f" argument makes a forced-tool call, {programs.TOOL_CALLS} times."
        f" The program grows by {growth:.1f} MB, and {len(chats)} model calls arrive."
    )


def main() -> None:
    cases = {case.__name__: case for case in (steady, burst, silent, tool)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.delivery", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=[*cases])
    for name in parser.parse_args().cases:
        for line in cases[name]():
            print(line, flush=True)


if __name__ == "__main__":
    main()
