"""Tracing for a command that makes its calls in this process."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import click

from otel_claude_agent.core.settings import resolve


@dataclass
class CommandRun:
    prints_json: bool
    """Then stdout is for the JSON document alone, and the answer goes into `result`."""
    result: str | None = None


@contextmanager
def traced_command(flags: Mapping[str, Any], *, trace_by_default: bool = False) -> Iterator[CommandRun]:
    from otel_claude_agent.export.last_word import trace_document
    from otel_claude_agent.instrumentor import open_session

    settings = resolve(flags, trace_by_default=trace_by_default)
    session = open_session(settings)
    run = CommandRun(settings.trace and settings.trace_format == "json")
    try:
        yield run
    finally:
        document = trace_document(session.end(with_json=False))
        if run.prints_json and (run.result is not None or document["trace"]["events"]):
            click.echo(json.dumps({"result": run.result, **document}))
