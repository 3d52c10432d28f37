"""Reads the spans of a saved run: from `--save`, the Collector's file exporter, or Jaeger's v3 API."""

import io
from collections.abc import Callable, Container, Iterable, Iterator

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.export.read_documents import BETWEEN_DOCUMENTS, documents
from otel_claude_agent.export.read_otlp import DAMAGE, steps_of
from otel_claude_agent.views.saved_step import SavedStep
from otel_claude_agent.views.wording import counted, visible

_LISTED_LINES = 5
_LONGEST_NAME = 300


def read_steps(
    name: str, blocks: Iterable[bytes], warn: Callable[[str], object], left_out: Container[str] = ()
) -> Iterator[SavedStep]:
    """The steps in a file's bytes, in its order and without the attributes in `left_out`.

    What is torn or damaged is skipped, with one warning at the end. A file without spans is an `InputError`.
    """
    name = visible(name, _LONGEST_NAME)
    damaged_lines: dict[int, None] = {}
    has_spans = False
    try:
        for first_line, piece in documents(blocks):
            for line, steps in _decode(first_line, piece, left_out):
                for step in steps:
                    if step is None:
                        damaged_lines[line] = None
                    else:
                        has_spans = True
                        yield step
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    if not has_spans:
        raise InputError(f"{name} is not a trace: it holds no complete span in OTLP JSON (UTF-8)")
    if damaged_lines:
        warn(f"{name}: {_describe(list(damaged_lines))}; the rest was read")


def _decode(
    line: int, piece: bytearray, left_out: Container[str]
) -> Iterator[tuple[int, Iterable[SavedStep | None]]]:
    # In place, since one document may be most of the memory in use.
    while piece and piece[-1] in BETWEEN_DOCUMENTS:
        del piece[-1]
    if not piece:
        return
    try:
        yield line, steps_of(piece, left_out)
        return
    except DAMAGE:
        pass
    # A whole line may be followed by one that was torn too early to be known for a document.
    in_damage = False
    for number, text in enumerate(io.BytesIO(piece), line):
        if not (text := text.strip(BETWEEN_DOCUMENTS)):
            continue
        steps = _line_of_steps(text, left_out)
        if steps is not None or not in_damage:
            yield number, (None,) if steps is None else steps
        in_damage = steps is None


def _line_of_steps(text: bytes, left_out: Container[str]) -> Iterable[SavedStep | None] | None:
    try:
        return steps_of(text, left_out) if text.endswith(b"}") and text.startswith(b"{") else None
    except DAMAGE:
        return None


def _describe(lines: list[int]) -> str:
    if len(lines) == 1:
        return f"line {lines[0]:,} is torn or damaged"
    listed = ", ".join(map(str, lines[:_LISTED_LINES])) + (", …" if len(lines) > _LISTED_LINES else "")
    return f"{counted(len(lines), 'line')} are torn or damaged ({listed})"
