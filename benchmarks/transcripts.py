"""`report` on Claude Code's transcripts, beside ccusage: `python -m benchmarks.transcripts [MEGABYTES]`.

Each made-up session has 200 calls, in rows like the CLI's. Every call reads a file of 4 KB, so that a history
grows to about 200,000 tokens. Recent versions of the CLI also save their requests; both are measured.
With `--like FOLDER`, copies of the transcripts in that folder are measured too. Real ones are of more kinds.

ccusage gives only totals. It is measured if it is on the PATH (`npm install --global ccusage`), offline and
with nothing but those files to read.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks.cache_miss import HANDBOOK, MODEL, TOOLS, prose
from benchmarks.report import MAXRSS_BYTES, UNSERVED_URL, print_table
from otel_claude_agent.testing.environment import clean_environment

CALLS = 200
ROUNDS = 5
ID = re.compile(rb'"(?:msg_|req_|toolu_)|"(?:agentId|sessionId|uuid|parentUuid)": ?"')
FILE_TEXT = prose("file", 4000)[:4000]


class Measured(NamedTuple):
    cpu_seconds: float
    peak_bytes: int
    output: dict


def digest(message: dict) -> str:
    return sha256(msgspec.json.encode(message, order="sorted")).hexdigest()


def rows_of(session: int) -> Iterator[dict]:
    def row(kind: str, second: float, **fields: object) -> dict:
        time = datetime.fromtimestamp(1_800_000_000 + session * 1000 + second, UTC)
        stamp = time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        place = {"cwd": "/home/user/project", "gitBranch": "main", "sessionId": f"session-{session}"}
        return {"type": kind, "uuid": f"{session}-{kind}-{second}", "timestamp": stamp, **place, **fields}

    question = {"role": "user", "content": [{"type": "text", "text": f"Look into case {session}."}]}
    yield row("user", 0, message=question)
    yield row("api-request-shape", 0, shapeHash="one", shape={"system": HANDBOOK, "tools": TOOLS[:10]})
    tail, cached = [digest(question)], 0
    for number in range(CALLS):
        name, second = f"{session}_{number}", 2 * number
        breakpoint = {"path": ["messages", 2 * number, "content", 0], "value": {"type": "ephemeral"}}
        history = {"base": f"{session}_{number - 1}", "keep": max(2 * number - 1, 0), "tail": tail}
        request = {"id": name, "shapeHash": "one", "params": {"model": MODEL}, "cacheControl": [breakpoint]}
        yield row("api-request", second, **request, **history)
        written = 1050 if number else 4000
        usage = {
            "input_tokens": 3,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": written,
            "output_tokens": 40,
        }
        blocks = [
            {"type": "text", "text": f"Next, file {name}."},
            {"type": "tool_use", "id": f"toolu_{name}", "name": TOOLS[0]["name"], "input": {"path": name}},
        ]
        for block in blocks:
            answer = {"id": f"msg_{name}", "model": MODEL, "stop_reason": "tool_use", "usage": usage}
            ids = {"requestId": f"req_{name}", "requestRef": name}
            yield row("assistant", second + 1, **ids, message=answer | {"content": [block]})
        output = {"type": "tool_result", "tool_use_id": f"toolu_{name}", "content": f"{name} {FILE_TEXT}"}
        result = {"role": "user", "content": [output]}
        yield row("user", second + 1.5, message=result, toolUseResult={"stdout": output["content"]})
        yield row("api-request-blob", second + 1.5, hash=digest(result), message=result)
        tail, cached = [digest({"role": "assistant", "content": blocks}), digest(result)], cached + written


def without_requests(rows: Iterator[dict]) -> Iterator[dict]:
    for row in rows:
        if not row["type"].startswith("api-request"):
            yield {key: value for key, value in row.items() if key != "requestRef"}


def write_sessions(projects: Path, wanted_bytes: int, *, has_requests: bool) -> None:
    (projects / "project").mkdir(parents=True)
    size = sessions = 0
    while size < wanted_bytes:
        rows = rows_of(sessions) if has_requests else without_requests(rows_of(sessions))
        text = msgspec.json.Encoder().encode_lines(rows)
        size += (projects / "project" / f"session-{sessions}.jsonl").write_bytes(text)
        sessions += 1


def write_copies(projects: Path, wanted_bytes: int, *, like: Path) -> None:
    """Each copy of the folder has ids of its own."""
    originals = {path.relative_to(like): path.read_bytes() for path in like.rglob("*.jsonl")}
    size = sum(map(len, originals.values()))
    for number in range(max(round(wanted_bytes / size), 1)):
        for name, text in originals.items():
            path = projects / f"copy-{number}-{name}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(ID.sub(rb"\g<0>%dx" % number, text))


def run(command: list[str], home: Path) -> Measured:
    environment = clean_environment(home, UNSERVED_URL) | {"CLAUDE_CONFIG_DIR": str(home / "claude")}
    with (home / "out").open("w") as out:
        process = subprocess.Popen(command, env=environment, cwd=home, stdout=out)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command[0]} failed")
    output = json.loads((home / "out").read_text())
    return Measured(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * MAXRSS_BYTES, output)


def median_cpu(rounds: list[Measured]) -> float:
    return statistics.median(each.cpu_seconds for each in rounds)


def cell(rounds: list[Measured]) -> str:
    return f"{median_cpu(rounds):.2f} s, {max(each.peak_bytes for each in rounds) / 1e6:,.0f} MB"


def column(write: Callable[[Path, int], None], wanted_bytes: int) -> dict[str, str]:
    ccusage, ours, theirs = shutil.which("ccusage"), [], []
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        projects = home / "claude" / "projects"
        write(projects, wanted_bytes)
        for _ in range(ROUNDS):
            ours.append(
                run([sys.executable, "-m", "otel_claude_agent", "report", "--json", str(projects)], home)
            )
            if ccusage:
                theirs.append(run([ccusage, "claude", "daily", "--offline", "--json"], home))
    summary, costliest = ours[0].output["summary"], ours[0].output["parts"][0]
    if costliest["kind"] == "unknown":
        sys.exit(f"the report has no parts: {costliest}")
    cells = {"Model calls": f"{summary['modelCalls']:,}", "`report --json`": cell(ours)}
    if not theirs:
        return cells | {"ccusage": "not installed"}
    totals = theirs[0].output["totals"]
    if totals["totalTokens"] != summary["tokensIn"] + summary["tokensOut"]:
        sys.exit(f"ccusage counts other tokens: {totals}, {summary}")
    return cells | {"ccusage": cell(theirs), "Ratio of CPU": f"{median_cpu(ours) / median_cpu(theirs):.1f}x"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("megabytes", nargs="?", type=int, default=270)
    parser.add_argument("--like", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    writers: dict[str, Callable[[Path, int], None]] = {
        "Made up, with requests": partial(write_sessions, has_requests=True),
        "Made up, without": partial(write_sessions, has_requests=False),
    }
    if arguments.like:
        writers["Copies of real ones"] = partial(write_copies, like=arguments.like)
    columns = {name: column(write, arguments.megabytes * 10**6) for name, write in writers.items()}
    print_table(f"CPU time and peak memory on {arguments.megabytes:,} MB", columns)


if __name__ == "__main__":
    main()
