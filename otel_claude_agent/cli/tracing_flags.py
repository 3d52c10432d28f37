"""What `run`, `ask` and `demo` share: the tracing flags, and tracing a command in this process."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import click

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.settings import TRACE_FORMATS, resolve

F = TypeVar("F", bound=Callable[..., Any])


def _switch(*declarations: str, help: str) -> Any:
    return click.option(*declarations, is_flag=True, default=None, help=help)


def with_value(flag: str, metavar: str, *, help: str) -> Callable[[F], F]:
    def check(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
        # Click takes whatever comes next, so `--save -- python app.py` would write a file named `--`.
        if value and value.startswith("--"):
            raise InputError(f"{flag} needs a {metavar} after it, but has {value}")
        return value

    return click.option(flag, metavar=metavar, callback=check, help=help)


_FLAGS = (
    _switch("-t", "--trace/--no-trace", help="Print a live trace on stderr, then a summary."),
    click.option(
        "--trace-format", type=click.Choice(TRACE_FORMATS), help="The trace's format. Implies --trace."
    ),
    _switch("--include-args/--no-include-args", help="Show tool arguments in the local trace (the default)."),
    _switch("--include-results", help="Show tool results in the local trace."),
    _switch(
        "--capture-content", help="Put prompts, replies, arguments, results and error text on the spans."
    ),
    with_value("--otlp", "URL", help="Export to this OTLP base URL."),
    _switch("--jaeger", help="Export to a Jaeger on this machine, and print a link to the trace."),
    _switch("--metrics", help="Also export metrics and log events."),
    with_value("--save", "FILE", help="Append the spans to this file as OTLP JSON lines."),
    with_value("--prices", "FILE", help="Use your own rates for the models in this file."),
)


def tracing_flags(command: F) -> F:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


@dataclass
class CommandRun:
    prints_json: bool
    """Then stdout is for the JSON document alone, and the answer goes into `result`."""
    result: str | None = None


@contextmanager
def traced_command(
    flags: Mapping[str, Any], *consumers: Any, trace_by_default: bool = False
) -> Iterator[CommandRun]:
    from otel_claude_agent.instrumentor import nested_options, open_destinations

    settings = resolve(flags, trace_by_default=trace_by_default)
    options = nested_options(capture_content=settings.capture_content, prices=settings.prices)
    options = dataclasses.replace(options, consumers=(*options.consumers, *consumers))
    tracing, live_trace = open_destinations(options, settings, prints_document=False)
    run = CommandRun(settings.trace and settings.trace_format == "json")
    try:
        with tracing:
            yield run
    finally:
        if run.prints_json and live_trace:
            document = live_trace.document()
            if run.result is not None or document["trace"]["events"]:
                click.echo(json.dumps({"result": run.result, **document}))
