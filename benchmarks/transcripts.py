"""CPU time and peak memory on Claude Code transcripts: `python -m benchmarks.transcripts [MEGABYTES...]`.

Each made-up session has 200 calls, in rows like the CLI's. Every call reads a file of 4 KB, so that a history
grows to about 200,000 tokens.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import msgspec

from benchmarks.cache_miss import HANDBOOK, MODEL, TOOLS, prose
from benchmarks.report import measure, print_table, sizes_asked_for

CALLS = 200
FILE_TEXT = prose("file", 4000)[:4000]


def digest(message: dict) -> str:
    return sha256(msgspec.json.encode(message, order="sorted")).hexdigest()


def rows_of(session: int) -> Iterator[dict]:
    def row(kind: str, second: float, **fields: object) -> dict:
        stamp = datetime.fromtimestamp(1_800_000_000 + session * 1000 + second, UTC).isoformat()
        place = {"cwd": "/home/user/project", "gitBranch": "main", "sessionId": f"session-{session}"}
        return {"type": kind, "uuid": f"{session}-{kind}-{second}", "timestamp": stamp, **place, **fields}

    question = {"role": "user", "content": [{"type": "text", "text": f"Look into case {session}."}]}
    yield row("user", 0, message=question)
    yield row("api-request-shape", 0, shapeHash="one", shape={"system": HANDBOOK, "tools": TOOLS[:10]})
    tail, cached = [digest(question)], 0
    for number in range(CALLS):
        name, second = f"{session}_{number}", 2 * number
        marker = {"path": ["messages", 2 * number, "content", 0], "value": {"type": "ephemeral"}}
        history = {"base": f"{session}_{number - 1}", "keep": max(2 * number - 1, 0), "tail": tail}
        request = {"id": name, "shapeHash": "one", "params": {"model": MODEL}, "cacheControl": [marker]}
        yield row("api-request", second, **request, **history)
        written = 1050 if number else 4000
        usage = {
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
            yield row("assistant", second + 1, requestRef=name, message=answer | {"content": [block]})
        output = {"type": "tool_result", "tool_use_id": f"toolu_{name}", "content": f"{name} {FILE_TEXT}"}
        result = {"role": "user", "content": [output]}
        yield row("user", second + 1.5, message=result, toolUseResult={"stdout": output["content"]})
        yield row("api-request-blob", second + 1.5, hash=digest(result), message=result)
        tail, cached = [digest({"role": "assistant", "content": blocks}), digest(result)], cached + written


def column(folder: Path, wanted_bytes: int) -> dict[str, str]:
    projects, size, sessions = folder / f"projects-{wanted_bytes}", 0, 0
    projects.mkdir()
    while size < wanted_bytes:
        text = msgspec.json.Encoder().encode_lines(rows_of(sessions))
        size += (projects / f"{sessions}.jsonl").write_bytes(text)
        sessions += 1
    cell = measure(folder, "report", "--json", projects)
    report = json.loads((folder / "out").read_text())
    if report["summary"]["modelCalls"] != sessions * CALLS or report["parts"][0]["kind"] != "tool_result":
        sys.exit(f"the report is wrong: {report['summary']}, {report['parts'][0]}")
    return {"Model calls": f"{sessions * CALLS:,}", "`report --json`": cell}


def main() -> None:
    sizes = sizes_asked_for(__doc__, "megabytes", 100)
    with tempfile.TemporaryDirectory() as scratch:
        columns = {f"{size:,} MB of transcripts": column(Path(scratch), size * 10**6) for size in sizes}
    print_table("CPU time, peak memory", columns)


if __name__ == "__main__":
    main()
