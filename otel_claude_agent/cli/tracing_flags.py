"""The tracing flags, which `run`, `ask` and `demo` share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.settings import TRACE_FORMATS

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
    _switch("--include-args/--no-include-args", help="Show tool arguments in the live trace (the default)."),
    _switch("--include-results", help="Show tool results in the live trace."),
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
