"""How `ask` writes the answer."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Self, TextIO

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@contextlib.contextmanager
def answer_stream() -> Iterator[TextIO]:
    """The real stdout. What a tool prints meanwhile goes to stderr, apart from the answer."""
    stdout = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        yield stdout


class AnswerWriter:
    """It also watches the spans, to end its line before the trace begins one on the same terminal."""

    wants_results = False

    def __init__(self, stdout: TextIO) -> None:
        self.is_terminal = stdout.isatty()
        self._stdout = stdout
        self._in_line = self._was_interrupted = False

    def __enter__(self) -> Self:
        from otel_claude_agent.genai.runtime import runtime

        if self.is_terminal and runtime.watchers:
            runtime.watchers = (self, *runtime.watchers)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._end_line()

    def write(self, text: str) -> None:
        if self.is_terminal:
            text = text.removeprefix("\n\n") if self._was_interrupted else text
            text = _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text.replace("\r\n", "\n"))
        encoding = self._stdout.encoding
        self._stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        self._stdout.flush()
        self._in_line, self._was_interrupted = not text.endswith("\n"), False

    def _end_line(self, *_: object) -> None:
        if self._in_line:
            self.write("\n")
        self._was_interrupted = True

    step_started = step_event = step_ended = _end_line
