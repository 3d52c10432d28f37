"""`otel-claude ask`: one question, with tools and tracing if wanted."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import inspect
import io
import logging
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, BinaryIO, Self, TextIO

import click

from otel_claude_agent.adapters import models
from otel_claude_agent.adapters.errors import ChatModelError
from otel_claude_agent.cli.traced_command import traced_command
from otel_claude_agent.cli.tracing_flags import tracing_flags
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.records import Consumer, Record
from otel_claude_agent.core.settings import resolve

if TYPE_CHECKING:
    from otel_claude_agent.adapters.chat_model import ChatModel
    from otel_claude_agent.adapters.reply import ChatReply

MAX_TEXT_BYTES = 32 * 2**20
"""The most that the API takes in one request."""
_MAX_ERROR_CHARACTERS = 1000
_INTERRUPTED = 130
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@click.command(short_help="Ask Claude one question, with tools if you like.")
@click.argument("question")
@click.option(
    "--model", metavar="NAME", default=models.DEFAULT_MODEL, show_default=True, help="The model to ask."
)
@click.option("--system", metavar="TEXT", help="The system prompt.")
@click.option("--system-file", metavar="FILE", help="Read the system prompt from this file.")
@click.option(
    "--via",
    type=click.Choice(("api", "agent")),
    default="api",
    show_default=True,
    help="The Messages API, or the Agent SDK.",
)
@click.option("--tools", metavar="MODULE", multiple=True, help="Offer the functions of this module or file.")
@click.option("--mcp-config", metavar="FILE", help="Offer the tools of the mcpServers in this JSON file.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=float,
    default=models.DEFAULT_TIMEOUT_SECONDS,
    help=f"Give up after this long.  [default: {models.DEFAULT_TIMEOUT_SECONDS:g}]",
)
@tracing_flags
def ask(
    question: str,
    model: str,
    system: str | None,
    system_file: str | None,
    via: str,
    tools: tuple[str, ...],
    mcp_config: str | None,
    timeout: float,
    **flags: Any,
) -> None:
    """Ask Claude a QUESTION and stream the answer. Give - to read the question from stdin."""
    if system is not None and system_file is not None:
        raise InputError("give --system or --system-file, not both")
    question = read_question(question)
    system = read_system(system_file) if system_file is not None else system
    _quiet_libraries()
    try:
        writer = AnswerWriter(sys.stdout)
        shares_terminal = writer.is_terminal and resolve(flags).trace
        # What a tool prints goes to stderr, apart from the answer.
        with (
            traced_command(flags, *[writer] * shares_terminal) as run,
            contextlib.redirect_stdout(sys.stderr),
        ):
            functions = [function for module in tools for function in load_tools(module)]
            adapter = _adapter_class(via)(
                model, system=system, tools=functions, mcp_servers=mcp_config, timeout=timeout
            )
            with adapter:
                reply = adapter.chat(question) if run.prints_json else _stream(adapter, question, writer)
            run.result = reply.text
    except ChatModelError as error:
        _fail(str(error))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    if reply.stop_reason not in ("end_turn", "stop_sequence"):
        _fail(f"the answer is not complete: the model stopped with {reply.stop_reason}")


def _quiet_libraries() -> None:
    """They log what they also raise, and one line says it."""
    for library in ("mcp", "claude_agent_sdk"):
        logging.getLogger(library).addHandler(logging.NullHandler())
    # Killing a process that has just died reaps it, and asyncio then warns that it could not.
    logging.getLogger("asyncio").addFilter(lambda record: "will report returncode" not in str(record.msg))


def _adapter_class(via: str) -> Any:
    import otel_claude_agent

    return otel_claude_agent.AnthropicChatModel if via == "api" else otel_claude_agent.ClaudeAgentChatModel


def _stream(adapter: ChatModel, question: str, writer: AnswerWriter) -> ChatReply:
    # On a terminal the text has to keep its place among the lines of the trace. A pipe may block or break,
    # which is for this thread to meet.
    on_text = writer.write if writer.is_terminal else None
    with writer, adapter.stream(question, on_text=on_text) as stream:
        for piece in stream:
            writer.write(piece)
    return stream.reply


def _fail(message: str) -> None:
    from otel_claude_agent.core.wording import visible
    from otel_claude_agent.spans.masking import Scrubber

    masked = Scrubber(_MAX_ERROR_CHARACTERS).text(message) or ""
    click.echo(f"otel-claude: {visible(masked, _MAX_ERROR_CHARACTERS)}", err=True)
    sys.exit(1)


def read_question(argument: str) -> str:
    question = _read_text(sys.stdin.buffer, "the question") if argument == "-" else argument
    if not question.strip():
        raise InputError("the question is empty")
    return question.strip("\n")


def read_system(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return _read_text(file, path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def load_tools(name: str) -> list[Any]:
    """Those in the module's `__all__`, or else the public functions that it defines."""
    from otel_claude_agent.adapters.tools import is_sdk_tool

    try:
        module = _import(name)
        listed = [getattr(module, each) for each in getattr(module, "__all__", ())]
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot load the tools in {name}: {type(error).__name__}: {cause}") from error
    if not hasattr(module, "__all__"):
        public = (value for each, value in vars(module).items() if not each.startswith("_"))
        listed = [value for value in public if _home_of(value) == module.__name__]
    tools = {id(value): value for value in listed if inspect.isroutine(value) or is_sdk_tool(value)}
    if not tools:
        raise InputError(f"{name} has no public functions to use as tools")
    return list(tools.values())


def _home_of(value: Any) -> str | None:
    return getattr(getattr(value, "func", value), "__module__", None)


def _import(name: str) -> ModuleType:
    # At the end of the path, a file that is named like a library does not take its place.
    if not name.endswith(".py"):
        sys.path.append(os.getcwd())
        return importlib.import_module(name)
    path = Path(name).resolve()
    sys.path.append(str(path.parent))
    own_name = (
        path.stem if "." not in path.stem and path.stem not in sys.modules else f"_tools_{len(sys.modules)}"
    )
    spec: Any = importlib.util.spec_from_file_location(own_name, path)
    module = sys.modules[own_name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _read_text(file: BinaryIO, what: str) -> str:
    content = file.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise InputError(f"{what} is larger than {MAX_TEXT_BYTES >> 20} MB")
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise InputError(f"{what} is not UTF-8 text (byte {error.start})") from error


class AnswerWriter(Consumer):
    """It also hears the records, to end its line before the trace begins one on the same terminal."""

    def __init__(self, stdout: TextIO) -> None:
        self.is_terminal = stdout.isatty()
        self._stdout = stdout
        self._in_line = self._was_interrupted = False

    def __enter__(self) -> Self:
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

    def _end_line(self) -> None:
        if self._in_line:
            self.write("\n")
        self._was_interrupted = True

    def started(self, record: Record) -> None:
        self._end_line()

    def noted(self, record: Record, event: object) -> None:
        self._end_line()

    def ended(self, record: Record) -> None:
        self._end_line()
