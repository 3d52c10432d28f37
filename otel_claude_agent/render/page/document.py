"""Puts the template, the style, the scripts and a run's data into one file."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

import jinja2
from markupsafe import Markup

from otel_claude_agent.analysis.report import Report
from otel_claude_agent.core.wording import counted, joined, local_time, visible
from otel_claude_agent.render.page.overview import Overview
from otel_claude_agent.render.page.palette import Palette
from otel_claude_agent.render.page.steps import Steps
from otel_claude_agent.render.tables import caveats, ranked_parts

_SCRIPTS = ("elements", "run", "difference", "chart", "blocks", "messages", "tree", "detail", "navigation")
"""They become one module, so each may use what the others define."""


def page(
    report: Report,
    file_names: Sequence[str],
    warnings: Sequence[str],
    top: int,
    *,
    include_content: bool = False,
) -> str:
    """The run has to be read with its steps and its bill. `top` is how many rows a table has."""
    traces, palette = report.run.traces, Palette(ranked_parts(report))
    steps = Steps(report.run, report.bill, palette, include_content)
    style, script = _asset("style.css"), "\n".join(_asset(f"scripts/{name}.js") for name in _SCRIPTS)
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    about = (
        counted(len(report.conversations.groups), "conversation"),
        counted(len(traces), "trace"),
        f"from {local_time(traces[0].start_ns)}",
        include_content and "with content",
    )
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return (
        environment.from_string(_asset("template.html"))
        .render(
            policy=policy,
            style=Markup(style),
            script=Markup(script),
            files=visible(", ".join(file_names), 120),
            about=joined(about),
            warnings=[visible(text, 1000) for text in (*warnings, *caveats(report), *steps.warnings())],
            overview=Overview(report, steps, palette, top),
            data=steps.as_json(),
        )
        .lstrip()
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
