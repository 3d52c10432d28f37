"""Puts the template, the styles, the scripts and a run's data into one file."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

import jinja2

from otel_claude_agent.analysis.report import Report
from otel_claude_agent.core.wording import counted, joined, local_time, visible
from otel_claude_agent.render.page.overview import Overview
from otel_claude_agent.render.page.palette import Palette
from otel_claude_agent.render.page.steps import Steps
from otel_claude_agent.render.tables import caveats, ranked_parts
from otel_claude_agent.runs.step_archive import StepArchive

_STYLES = ("base", "overview", "charts", "list", "panel")
_SCRIPTS = (
    *("wording", "elements", "run", "totals", "search", "filter", "address"),
    *("ticks", "chart", "context_chart", "time_chart", "waterfall", "list_rows", "list"),
    *(
        "difference",
        "blocks",
        "messages",
        "figures",
        "panel",
        "toolbar",
        "views",
        "keyboard",
        "theme",
        "main",
    ),
)
"""They become one module, so each may use what the others define. Each file's first line says its job."""


def page(
    report: Report,
    archive: StepArchive,
    file_names: Sequence[str],
    top: int,
    *,
    include_content: bool = False,
) -> list[str]:
    """The file, in pieces. `archive` has the run's spans, and `top` is how many rows a table has at first."""
    run, palette = report.run, Palette(ranked_parts(report))
    overview = Overview(report, palette, top)
    steps = Steps(report, archive, palette, include_content)
    style = "\n".join(_asset(f"styles/{name}.css") for name in _STYLES)
    script = "\n".join(_asset(f"scripts/{name}.js") for name in _SCRIPTS)
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    about = (
        counted(len(run.traces), "trace"),
        f"from {local_time(run.traces[0].start_ns)}",
        include_content and "with content",
    )
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pieces = environment.from_string(_asset("template.html")).generate(
        policy=policy,
        style=style,
        script=script,
        files=visible(", ".join(file_names), 120),
        about=joined(about),
        warnings=[visible(text, 1000) for text in (*run.warnings, *caveats(report), *steps.warnings())],
        overview=overview,
        steps=steps,
        include_content=include_content,
    )
    return list(pieces)


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
