"""Time and peak memory of the saved-run commands: `python -m benchmarks.report [SPANS...]`. Needs Unix.

The spans are copies of those that `otel-claude demo --save` writes, with new ids and times.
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


def copies(run: list[str], spans: int) -> Iterator[str]:
    """Lines of one span each. Every copy of `run` is a trace of its own, two seconds after the last."""

    def endless() -> Iterator[str]:
        for number in itertools.count():
            for line in run:
                line = SPAN_ID.sub(f"{number:08x}", TRACE_ID.sub(f"{number:08x}", line))
                yield TIME.sub(lambda seconds, shift=2 * number: str(int(seconds[0]) + shift), line)

    return itertools.islice(endless(), spans)


def one_document(lines: Iterator[str]) -> Iterator[str]:
    """As Jaeger's API answers."""
    yield '{"result":{"resourceSpans":['
    for position, line in enumerate(lines):
        yield "," * bool(position) + line.removeprefix('{"resourceSpans":[').removesuffix("]}\n")
    yield "]}}"


def check_counted(folder: Path, spans: int) -> None:
    # Only the start is read: a child's peak memory begins at that of this process.
    with (folder / "out").open() as out:
        summary, _ = json.JSONDecoder().raw_decode(out.read(2000).partition('"summary": ')[2])
    if summary["modelCalls"] + summary["toolCalls"] != spans:
        sys.exit(f"the report counted {summary}, not {spans} spans")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spans", nargs="*", type=int, default=[100_000, 1_000_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        demo, big = folder / "demo.jsonl", folder / "big.jsonl"

        def row(label: str, file: Path, *arguments: object, repeats: int = 3) -> None:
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
        for spans in options.spans:
            write(copies(run, spans))
            if spans == options.spans[0]:
                row(f"`report`, {spans:,} spans", big, "report", big)
                row(f"`report --html`, {spans:,} spans", big, "report", big, "--html", folder / "report.html")
                row(f"`show`, {spans:,} spans", big, "show", big)
            row(f"`report --json`, {spans:,} spans", big, "report", big, "--json")
            check_counted(folder, spans)
        spans = options.spans[0]
        shapes = {
            "each a model call in a trace of its own": copies(run[:1], spans),
            "in one JSON document": one_document(copies(run, spans)),
        }
        for shape, lines in shapes.items():
            write(lines)
            row(f"`report --json`, {spans:,} spans, {shape}", big, "report", big, "--json")
            check_counted(folder, spans)


if __name__ == "__main__":
    main()
