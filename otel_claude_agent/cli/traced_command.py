"""What `ask` and `demo` share: tracing a command in this process."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import click

from otel_claude_agent.core.settings import resolve


@dataclass
class CommandRun:
    """A command that is being traced, and where its answer goes."""

    prints_json: bool
    """Then stdout is for the JSON document alone, and the answer goes into `result`."""
    result: str | None = None


@contextmanager
def traced_command(flags: Mapping[str, Any], *consumers: Any) -> Iterator[CommandRun]:
    from otel_claude_agent.instrumentor import nested_options, open_destinations

    settings = resolve(flags)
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
