"""CPU time and peak memory of the saved-run commands: `python -m benchmarks.report [CALLS...]`. Needs Unix.

The spans are copies of those that `otel-claude demo --save` writes, with new ids and times. For runs in
which every prompt differs, see `benchmarks.bill`.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from otel_claude_agent.spans import names
from otel_claude_agent.testing.environment import clean_environment

UNSERVED_URL = "http://127.0.0.1:1"
ID_START = re.compile(r'(?:(?<=panId":")|(?<="traceId":")|(?<="msg_)|(?<="toolu_))[0-9a-f]{8}')
CHAT = '"stringValue":"chat"'
TIME = re.compile(r'(?<=UnixNano":")(\d{10})')
CUSTOMERS = 20
SECONDS_APART = 2
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


def measure(folder: Path, *arguments: object) -> str:
    """The CPU time and the peak memory of one command, as a table's cell. Its output is in `folder/out`."""
    command = [sys.executable, "-m", "otel_claude_agent", *map(str, arguments)]
    with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
        environment = clean_environment(folder, UNSERVED_URL)
        process = subprocess.Popen(command, env=environment, stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit((folder / "err").read_text())
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss * MAXRSS_BYTES / 1e6:,.0f} MB"


def check_counted(folder: Path, calls: int) -> None:
    # Only the start is read: a child's peak memory begins at that of this process.
    with (folder / "out").open() as out:
        start = out.read(2000)
    if not re.search(rf'"modelCalls": {calls},|\b{calls:,} model calls', start):
        sys.exit(f"the output does not count {calls} calls:\n{start}")


def sizes_asked_for(about: str | None, unit: str, usual: int) -> list[int]:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument(unit, nargs="*", type=int, default=[usual, 10 * usual])
    return getattr(parser.parse_args(), unit)


def megabytes(*files: Path) -> str:
    return f"{sum(file.stat().st_size for file in files) / 1e6:,.1f} MB"


def print_table(corner: str, columns: dict[str, dict[str, str]]) -> None:
    """Each column has its cells by the row's label."""
    print(f"| {' | '.join((corner, *columns))} |\n|---|{'--:|' * len(columns)}")
    for label in next(iter(columns.values())):
        print(f"| {' | '.join((label, *(cells[label] for cells in columns.values())))} |")


def copies(run: list[str], calls: int) -> Iterator[str]:
    """Lines of one span each, with that many model calls. Copies of `run` are `SECONDS_APART`."""
    pieces = [TIME.split(ID_START.sub("\0", line)) for line in run]
    for number in itertools.count():
        for line, parts in zip(run, pieces, strict=True):
            shifted = parts.copy()
            shifted[1::2] = [str(int(seconds) + SECONDS_APART * number) for seconds in parts[1::2]]
            yield "".join(shifted).replace("\0", f"{number:08x}")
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


def with_customers(lines: Iterator[str]) -> Iterator[str]:
    """Each span has a label, which names one of `CUSTOMERS` customers for each trace."""
    last_attribute = f'{{"key":"{names.RUN_ID}"'
    for line in lines:
        customer = int(line.partition('"traceId":"')[2][:8], 16) % CUSTOMERS
        label = f'{{"key":"{names.LABEL_PREFIX}customer","value":{{"stringValue":"c{customer}"}}}},'
        yield line.replace(last_attribute, label + last_attribute)


def questions(folder: Path, run: list[str], calls: int) -> dict[str, str]:
    """The cells of the commands that choose or group calls."""
    saved = folder / "saved.jsonl"
    with saved.open("w") as file:
        file.writelines(with_customers(copies(run, calls)))
    first_second = int(TIME.findall(run[0])[0])
    last_copy = calls // sum(CHAT in line for line in run)
    middle = datetime.fromtimestamp(first_second + SECONDS_APART * last_copy // 2, UTC).isoformat()
    return {
        "`report --where`, one customer": measure(folder, "report", saved, "--where", "customer=c1"),
        "`report --by customer,day`": measure(folder, "report", saved, "--by", "customer,day"),
        "`report --csv`, every call": measure(folder, "report", saved, "--csv"),
        "`compare --split`, in the middle": measure(folder, "compare", saved, "--split", middle),
    }


def column(folder: Path, run: list[str], calls: int) -> dict[str, str]:
    saved, small = folder / "saved.jsonl", folder / "demo.jsonl"

    def report_on(lines: Iterable[str]) -> str:
        with saved.open("w") as file:
            file.writelines(lines)
        cell = measure(folder, "report", saved)
        check_counted(folder, calls)
        return cell

    chat = next(line for line in run if CHAT in line)
    doubled, plain = report_on(seen_by_another_tracer(copies([chat], calls))), report_on(copies(run, calls))
    return {
        "The file": megabytes(saved),
        "`report`": plain,
        "`report`, each call also seen by another tracer": doubled,
        "`report --html`": measure(folder, "report", saved, "--html", folder / "page.html"),
        "`show`": measure(folder, "show", saved),
        "`show --step`, in the middle": measure(folder, "show", saved, "--step", calls),
        "`compare`, with a small run": measure(folder, "compare", small, saved),
        **questions(folder, run, calls),
    }


def main() -> None:
    sizes = sizes_asked_for(__doc__, "calls", 10_000)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        measure(folder, "demo", "--save", folder / "demo.jsonl")
        run = (folder / "demo.jsonl").read_text().splitlines(keepends=True)
        columns = {f"{calls:,} calls": column(folder, run, calls) for calls in sizes}
    print_table("CPU time, peak memory", columns)


if __name__ == "__main__":
    main()
