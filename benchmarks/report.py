"""Time and peak memory of the saved-run commands: `python -m benchmarks.report [CALLS...]`. Needs Unix.

The spans are copies of those that `otel-claude demo --save` writes, with new ids and times. For runs in
which every prompt differs, see `benchmarks.bill`.
"""

import argparse
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from otel_claude_agent.testing.environment import clean_environment

UNSERVED_URL = "http://127.0.0.1:1"
SPAN_ID = re.compile(r'(?<=panId":")[0-9a-f]{8}')
TRACE_ID = re.compile(r'(?<="traceId":")[0-9a-f]{8}')
CALL_ID = re.compile(r'(?:(?<="msg_)|(?<="toolu_))[0-9a-f]{8}')
CHAT = '"stringValue":"chat"'
TIME = re.compile(r'(?<=UnixNano":")\d{10}')
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


def measure(folder: Path, *arguments: object, repeats: int) -> tuple[float, float, float]:
    """Median seconds by the clock and of CPU, and peak megabytes. The output is left in `folder/out`."""
    command = [sys.executable, "-m", "otel_claude_agent", *map(str, arguments)]
    seconds, cpu_seconds, peaks = [], [], []
    for _ in range(repeats):
        with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
            start = time.perf_counter()
            process = subprocess.Popen(
                command, env=clean_environment(folder, UNSERVED_URL), stdout=out, stderr=err
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds.append(time.perf_counter() - start)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit((folder / "err").read_text())
        cpu_seconds.append(usage.ru_utime + usage.ru_stime)
        peaks.append(usage.ru_maxrss * MAXRSS_BYTES / 1e6)
    return statistics.median(seconds), statistics.median(cpu_seconds), max(peaks)


def copies(run: list[str], calls: int) -> Iterator[str]:
    """Lines of one span each, with that many model calls. Copies of `run` are two seconds apart."""
    for number in itertools.count():
        for line in run:
            for pattern in (TRACE_ID, SPAN_ID, CALL_ID):
                line = pattern.sub(f"{number:08x}", line)
            yield TIME.sub(lambda seconds, shift=2 * number: str(int(seconds[0]) + shift), line)
            if not (calls := calls - (CHAT in line)):
                return


def seen_by_another_tracer(lines: Iterator[str]) -> Iterator[str]:
    """Each span twice: ours, and one in another trace that has no id of the response."""
    for line in lines:
        yield line
        theirs = line.replace('"name":"otel_claude_agent"', '"name":"framework"').replace(
            "response.id", "other"
        )
        yield theirs.replace('"traceId":"0', '"traceId":"f')


def one_document(lines: Iterator[str]) -> Iterator[str]:
    """As Jaeger's API answers."""
    yield '{"result":{"resourceSpans":['
    for position, line in enumerate(lines):
        yield "," * bool(position) + line.removeprefix('{"resourceSpans":[').removesuffix("]}\n")
    yield "]}}"


def check_counted(folder: Path, calls: int) -> None:
    # Only the start is read: a child's peak memory begins at that of this process.
    with (folder / "out").open() as out:
        summary, _ = json.JSONDecoder().raw_decode(out.read(2000).partition('"summary": ')[2])
    if summary["modelCalls"] != calls:
        sys.exit(f"the report counted {summary}, not {calls} calls")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="*", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        demo, big = folder / "demo.jsonl", folder / "big.jsonl"

        def row(label: str, file: Path, *arguments: object, repeats: int = options.repeats) -> None:
            seconds, cpu, megabytes = measure(folder, *arguments, repeats=repeats)
            size = file.stat().st_size / 1e6
            print(
                f"| {label} | {size:,.0f} MB | {seconds:.2f} s | {cpu:.2f} s | {megabytes:,.0f} MB |",
                flush=True,
            )

        def write(lines: Iterator[str]) -> None:
            with big.open("w") as file:
                file.writelines(lines)

        measure(folder, "demo", "--save", demo, repeats=1)
        run = demo.read_text().splitlines(keepends=True)
        print("| Command | File | Time | CPU | Peak memory |\n|---|--:|--:|--:|--:|")
        row("`--help`", demo, "--help", repeats=11)
        row(f"`show`, {len(run)} spans", demo, "show", demo, repeats=11)
        for calls in options.calls:
            write(copies(run, calls))
            if calls == options.calls[0]:
                row(f"`report`, {calls:,} calls", big, "report", big)
                row(f"`show`, {calls:,} calls", big, "show", big)
            row(f"`report --json`, {calls:,} calls", big, "report", big, "--json")
            check_counted(folder, calls)
        calls, chat = options.calls[0], next(line for line in run if CHAT in line)
        shapes = {
            "each in a trace of its own": copies([chat], calls),
            "each seen by a second tracer": seen_by_another_tracer(copies([chat], calls)),
            "in one JSON document": one_document(copies([chat], calls)),
        }
        for shape, lines in shapes.items():
            write(lines)
            row(f"`report --json`, {calls:,} calls, {shape}", big, "report", big, "--json")
            check_counted(folder, calls)


if __name__ == "__main__":
    main()
