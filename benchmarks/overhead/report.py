"""The results as Markdown."""

import os
import platform
from collections.abc import Sequence
from pathlib import Path

from benchmarks.overhead.results import Figure, Row, Table
from benchmarks.overhead.subjects import SHARED_PINS, SUBJECTS, Subject


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def describe_setup(subjects: Sequence[Subject], rounds: int, *, whole_sdk: bool) -> str:
    pins = dict.fromkeys((*SHARED_PINS, *(pin for subject in subjects for pin in subject.pins)))
    depth = "the whole SDK timed" if whole_sdk else "the SDK's work below the traced layers left out"
    return (
        f"- Hardware: {_processor()}, {os.cpu_count()} cores, {platform.system()} {platform.machine()}\n"
        f"- Versions: Python {platform.python_version()}, {', '.join(pins).replace('==', ' ')}\n"
        f"- Method: {rounds} A/B/B/A rounds a cell, with {depth}. A/A is the baseline against itself.\n"
    )


def _figure(figure: Figure, notes: list[str]) -> str:
    marks = "".join(f" [{number}]" for number, note in enumerate(notes, 1) if note in figure.gaps)
    number = f"{round(figure.value):,}"
    return (number if figure.valid else f"({number})") + marks


def _ratio(row: Row) -> str:
    ratio, like_for_like = row.ratio(), row.ratio(whole_job=True)
    if ratio is None:
        return ""
    return f"{ratio:.2f}x" + (f" ({like_for_like:.2f}x)" if like_for_like not in (None, ratio) else "")


def _target(row: Row, unit: str) -> str:
    if row.target is None:
        return ""
    return f"≤ {row.target.limit:g}" + ("x" if row.target.relative else f" {unit}")


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def render(table: Table) -> str:
    names = list(table.rows[0].figures)
    notes = sorted({gap for row in table.rows for figure in row.figures.values() for gap in figure.gaps})
    columns = {
        **{SUBJECTS[name].title: [_figure(row.figures[name], notes) for row in table.rows] for name in names},
        "Ours / fastest peer": [_ratio(row) for row in table.rows],
        "Target": [_target(row, table.unit) for row in table.rows],
        "Result": [row.verdict for row in table.rows],
    }
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    lines = [
        f"### {table.title}, {table.unit}\n",
        _line(["", *columns]),
        _line(["---", *["--:"] * len(columns)]),
        *map(_line, zip([row.title for row in table.rows], *columns.values(), strict=True)),
    ]
    legend = [f"[{number}] {note.capitalize()}." for number, note in enumerate(notes, 1)]
    if any(not figure.valid for row in table.rows for figure in row.figures.values()):
        legend.append("A figure in parentheses is left out of the ratio.")
    if any("(" in _ratio(row) for row in table.rows):
        legend.append("A ratio in parentheses is to the fastest peer with no such note.")
    return "\n".join([*lines, "", " ".join(legend)]).rstrip() + "\n"
