"""How steady and how quick a replay is.

    python -m benchmarks.replay steady [--times N] [--app NAME]
    python -m benchmarks.replay speed [--calls N]

`steady` records four apps with `otel-claude run`, stops the server, and replays each from new folders with no
key. It fails unless every replay prints the same and costs the same. `speed` times a tool loop against the
scripted API, which answers at once, and against its tape.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from otel_claude_agent.replay.in_process import recording, replaying
from otel_claude_agent.testing import Reply, ScriptedAPI, clean_environment, tool_use
from tests.replay import apps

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
        program = (sys.executable, "-c", f"from tests.replay.apps import *; URL = {url!r}; print({call})")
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


def speed(calls: int) -> None:
    def loop(api: ScriptedAPI, stamp: bool) -> tuple[float, float]:
        """Seconds on the clock, and of this process's CPU, which has the server too."""
        client, messages = api.client(), [{"role": "user", "content": "Go"}]
        began, began_cpu = time.perf_counter(), time.process_time()
        for _ in range(calls):
            text = f"Call {time.time_ns() % 10**9}.\n" * stamp + apps.HANDBOOK
            system = [{"type": "text", "text": text, "cache_control": apps.MARKER}]
            reply = client.messages.create(model=apps.MODEL, max_tokens=99, system=system, messages=messages)
            result = {
                "type": "tool_result",
                "tool_use_id": reply.content[0].id,
                "content": apps.look_up(1, 4),
            }
            messages += [
                {"role": "assistant", "content": [reply.content[0].to_dict()]},
                {"role": "user", "content": [result]},
            ]
        return time.perf_counter() - began, time.process_time() - began_cpu

    def replay(stamp: bool) -> tuple[float, float]:
        with replaying(tape) as player:
            seconds = loop(api, stamp)
        assert player.outcome().lines[0].startswith(f"replayed {calls} of")
        return seconds

    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedAPI(responder=lambda _: Reply(tool_use("look_up"))) as api,
    ):
        tape = Path(folder, "loop.tape")
        with recording(tape) as save:
            loop(api, False)
            save(has_succeeded=True)
        print(
            f"A tool loop of {calls} calls, whose tape has {tape.stat().st_size / 1000:.0f} kB. Medians of 3:"
        )
        ways = {
            "scripted API": lambda: loop(api, False),
            "replay": lambda: replay(False),
            "replay, every call changed": lambda: replay(True),
        }
        for name, way in ways.items():
            clock, cpu = map(statistics.median, zip(*(way() for _ in range(3)), strict=True))
            print(f"{name}: {clock:.2f} s, {cpu:.2f} s of CPU")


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
