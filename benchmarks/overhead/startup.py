"""Measures what is paid once: `instrument()`, the first call, and the start of a command."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from time import perf_counter

from benchmarks.overhead.conversations import Conversations
from benchmarks.overhead.evidence import model_calls
from benchmarks.overhead.exporting import Collector
from benchmarks.overhead.results import Figure, Row, added, undisturbed
from benchmarks.overhead.subjects import OURS, Subject
from otel_claude_agent.testing import ScriptedAPI

_FIRST_CALL_RUNS = 3
_COMMAND_RUNS = 15
_CLI = os.path.join(os.path.dirname(sys.executable), "otel-claude")
_ONE_CALL = """
import sys, anthropic
client = anthropic.Anthropic(base_url=sys.argv[1], api_key="dummy")
question = [{"role": "user", "content": "Hello"}]
print(client.messages.create(model="claude-sonnet-4-6", max_tokens=9, messages=question).content[0].text)
"""


def _first_call(subject: Subject) -> list[float]:
    exchange = next(Conversations().small())
    command = [sys.executable, "-m", "benchmarks.overhead.first_call", subject.name]
    return json.loads(
        subprocess.check_output(command, input=json.dumps([exchange.request, *exchange.replies]), text=True)
    )


def measure_first_call(subjects: Sequence[Subject]) -> list[Row]:
    tracers = [subject for subject in subjects if "anthropic" in subject.instrumentors]
    runs = [{subject.name: _first_call(subject) for subject in tracers} for _ in range(_FIRST_CALL_RUNS)]
    return [
        Row(title, {name: Figure(undisturbed([run[name][step] for run in runs])) for name in runs[0]})
        for step, title in enumerate(("Import and `instrument()`", "The first call"))
    ]


def _elapsed_ms(command: list[str], expected: str) -> float:
    start = perf_counter()
    finished = subprocess.run(command, cwd=os.environ["HOME"], capture_output=True, text=True)
    elapsed = perf_counter() - start
    if finished.returncode or expected not in finished.stdout + finished.stderr:
        raise SystemExit(f"{' '.join(command)} failed:\n{finished.stdout}{finished.stderr}")
    return elapsed * 1000


def measure_commands() -> list[Row]:
    hello = [sys.executable, "-c", "print('hello')"]
    commands = (
        (hello, "hello"),
        ([_CLI, "run", "--", *hello], "hello"),
        ([_CLI, "run", "--save", "run.jsonl", "--", *hello], "hello"),
        ([_CLI, "--help"], "report"),
    )
    rounds = [[_elapsed_ms(*command) for command in commands] for _ in range(_COMMAND_RUNS)]
    alone, under_run, saving, usage = zip(*rounds, strict=True)
    figures = {
        "Added by `otel-claude run` to a program that prints one line": added(
            [*zip(alone, under_run, strict=True)]
        ),
        "The same with `--save`": added([*zip(alone, saving, strict=True)]),
        "`otel-claude --help`": undisturbed(usage),
    }
    return [Row(title, {OURS.name: Figure(value)}) for title, value in figures.items()]


def measure_one_call() -> str:
    """A program that imports `anthropic` and makes one call, alone and under each kind of `run` in turn."""
    with (
        ScriptedAPI(responder=lambda request: "hello") as api,
        Collector() as collector,
        collector.serving(),
    ):
        program = [sys.executable, "-c", _ONE_CALL, api.url]
        runs = {
            "the live trace": ([], "1 model call"),
            "`--save`": (["--save", "one-call.jsonl"], "hello"),
            "`--otlp`": (["--otlp", collector.url_for(OURS.name)], "hello"),
        }
        commands = [([_CLI, "run", *flags, "--", *program], expected) for flags, expected in runs.values()]
        commands.insert(0, (program, "hello"))
        rounds = [[_elapsed_ms(*command) for command in commands] for _ in range(_COMMAND_RUNS)]
        if len(model_calls(collector.take_spans(OURS.name))) != _COMMAND_RUNS:
            raise SystemExit("the collector did not get every call")
    alone, *under_run = zip(*rounds, strict=True)
    alone_ms = undisturbed(alone)
    lines = [f"A program that imports `anthropic` and makes one call takes {alone_ms:,.0f} ms alone.\n"]
    for name, times in zip(runs, under_run, strict=True):
        more_ms = added([*zip(alone, times, strict=True)])
        lines.append(
            f"- `otel-claude run` with {name} adds {more_ms:,.0f} ms: **{more_ms / alone_ms:+.1%}**."
        )
    return "\n".join(lines) + "\n"
