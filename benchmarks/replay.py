"""How steady and how quick a replay is.

    python -m benchmarks.replay steady [--times N] [--app NAME]
    python -m benchmarks.replay speed [--calls N]

`steady` records four apps with `otel-claude run`, stops the server, and replays each from new folders with no
key. It fails unless every replay prints the same and costs the same. `speed` gives the CPU time of a replay,
from reading the tape to the last answer, for N calls and for ten times as many.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import httpx

from otel_claude_agent.core.usage import Usage
from otel_claude_agent.core.wording import counted
from otel_claude_agent.replay.in_process import replaying
from otel_claude_agent.replay.recording import Json, Recording, usage_as_json
from otel_claude_agent.replay.tape import write_tape
from otel_claude_agent.testing import ScriptedAPI, clean_environment, tool_use
from otel_claude_agent.testing.prompt_cache import count_tokens
from tests.support import replayed_apps as apps

CHECKOUT = Path(__file__).parents[1]
APPS = {
    "tool-loop": ("tool_loop(URL)", apps.clerk),
    "langgraph": ("graph_agent(URL)", apps.clerk),
    "boto3": ("bedrock_app(URL)", apps.clerk),
    "subagents": ("team_agent(env={'ANTHROPIC_BASE_URL': URL})", apps.team_model),
}
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "scripted", "AWS_SECRET_ACCESS_KEY": "scripted-secret"}


def run(call: str, url: str, flag: str, tape: Path) -> tuple[tuple[int, str, float], str]:
    """Its exit status, output and cost, and what `run` said."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as folder:
        environment = clean_environment(home, url, PYTHONPATH=str(CHECKOUT), AWS_EC2_METADATA_DISABLED="true")
        if flag == "--record":
            environment |= CREDENTIALS
        else:
            del environment["ANTHROPIC_API_KEY"], environment["ANTHROPIC_BASE_URL"]
        program = (
            sys.executable,
            "-c",
            f"from tests.support.replayed_apps import *; URL = {url!r}; print({call})",
        )
        command = (
            sys.executable,
            "-m",
            "otel_claude_agent",
            "run",
            "--trace-format",
            "json",
            flag,
            tape,
            "--",
            *program,
        )
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300
        )
    trace = next((json.loads(line) for line in done.stderr.splitlines() if line.startswith("{")), None)
    said = "\n".join(line for line in done.stderr.splitlines() if not line.startswith("{"))
    return (done.returncode, done.stdout, trace and trace["trace"]["summary"]["costUsd"]), said


def steady(names: list[str], times: int) -> bool:
    are_all_same = True
    for name in names:
        call, model = APPS[name]
        with tempfile.TemporaryDirectory() as folder:
            tape = Path(folder, "app.tape")
            with ScriptedAPI(responder=model) as api:
                recorded, said = run(call, api.url, "--record", tape)
            if recorded[0] or not recorded[2]:
                sys.exit(said)
            same = 0
            for _ in range(times):
                replayed, said = run(call, api.url, "--replay", tape)
                if replayed == recorded and said.endswith("The usage is as recorded"):
                    same += 1
                else:
                    print(replayed, said, file=sys.stderr)
            size = tape.stat().st_size / 1000
        print(
            f"{name}: {same} of {times} the same; {len(api.billed)} calls, ${recorded[2]:.4f}, {size:.0f} kB",
            flush=True,
        )
        are_all_same &= same == times
    return are_all_same


def turn(loop: int, number: int) -> list[Json]:
    """A tool call and its result."""
    call = tool_use("look_up", {"order": number}, id=f"toolu_{loop}_{number}")
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": apps.look_up(number, 4)}
    return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]


def opening(loop: int, system: str) -> Json:
    """A loop's first request. Its messages come last."""
    return {
        "model": apps.MODEL,
        "max_tokens": 99,
        "cache_control": apps.MARKER,
        "tools": apps.TOOLS,
        "system": [{"type": "text", "text": system, "cache_control": apps.MARKER}],
        "messages": [{"role": "user", "content": f"Check the orders of shop {loop}."}],
    }


def recordings(loops: int, calls: int) -> Iterator[Recording]:
    """Each call reads what the one before it wrote. The scripted API would take minutes to bill them."""
    for loop in range(loops):
        request, read = opening(loop, apps.HANDBOOK), 0
        written = count_tokens(request)
        for number in range(calls):
            asked, answered = turn(loop, number)
            started_ms = (loop * calls + number) * 2000
            usage = Usage(cache_read_tokens=read, cache_write_tokens=written, output_tokens=30)
            yield Recording(
                started_ms=started_ms,
                answered_ms=started_ms + 1000,
                ended_ms=started_ms + 1000,
                usage=usage_as_json(usage),
                answer={"content": asked["content"], "stop_reason": "tool_use"},
                request=request,
            )
            request = {**request, "messages": [*request["messages"], asked, answered]}
            read, written = read + written, count_tokens([asked, answered])


def replay(tape: Path, loops: int, calls: int, *, is_changed: bool) -> None:
    """The client only joins bytes and sends them, so that nearly all the time is the replay's."""
    with replaying(tape) as player, httpx.Client(base_url=player.url) as client:
        for loop in range(loops):
            history = bytearray()
            for number in range(calls):
                system = f"Call {number}.\n" * is_changed + apps.HANDBOOK
                body = json.dumps(opening(loop, system)).encode().removesuffix(b"]}") + history + b"]}"
                client.post("/v1/messages", content=body).raise_for_status()
                history += b"," + json.dumps(turn(loop, number)).encode()[1:-1]
    billed = f"of {loops * calls} is simulated" if is_changed else "is as recorded"
    assert player.outcome().lines[0].endswith(billed), player.outcome()


def cpu_seconds(times: int, work: Callable[[], None]) -> str:
    """The median, for this process, which is both the client and the server."""
    seconds = []
    for _ in range(times):
        began = time.process_time()
        work()
        seconds.append(time.process_time() - began)
    return f"{statistics.median(seconds):.2f} s"


def speed(calls: int) -> None:
    print("| Calls | Tape | Write the tape | Replay | Replay, every call changed |\n|---|--:|--:|--:|--:|")
    for loops, length, times in ((1, calls, 3), (10, calls, 1), (1, 10 * calls, 1)):
        with tempfile.TemporaryDirectory() as folder:
            tape = Path(folder, "loop.tape")
            works = [
                partial(write_tape, tape, list(recordings(loops, length))),
                partial(replay, tape, loops, length, is_changed=False),
                partial(replay, tape, loops, length, is_changed=True),
            ]
            figures = " | ".join(cpu_seconds(times, work) for work in works)
            size = tape.stat().st_size / 1e6
        print(f"| {counted(loops, 'tool loop')} of {length:,} | {size:.1f} MB | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("steady", "speed"))
    parser.add_argument("--times", type=int, default=20)
    parser.add_argument("--app", choices=APPS, action="append")
    parser.add_argument("--calls", type=int, default=200)
    arguments = parser.parse_args()
    if arguments.what == "speed":
        speed(arguments.calls)
    elif not steady(arguments.app or list(APPS), arguments.times):
        sys.exit(1)


if __name__ == "__main__":
    main()
