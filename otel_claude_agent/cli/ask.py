"""`otel-claude ask`: one question, with tools and tracing if wanted."""

from __future__ import annotations

import logging
import sys
from typing import TYPE_CHECKING, Any

import click

from otel_claude_agent.adapters import defaults
from otel_claude_agent.adapters.errors import ChatModelError
from otel_claude_agent.cli.ask_input import load_tools, read_question, read_system
from otel_claude_agent.cli.ask_output import AnswerWriter, answer_stream
from otel_claude_agent.cli.traced_command import traced_command
from otel_claude_agent.cli.tracing_flags import tracing_flags
from otel_claude_agent.core.errors import InputError

if TYPE_CHECKING:
    from otel_claude_agent.adapters.chat_model import ChatModel
    from otel_claude_agent.adapters.reply import ChatReply

_MAX_ERROR_CHARACTERS = 1000
_INTERRUPTED = 130


@click.command()
@click.argument("question")
@click.option("--model", metavar="NAME", default=defaults.MODEL, show_default=True, help="The model to ask.")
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
    default=defaults.TIMEOUT_SECONDS,
    help=f"Give up after this long.  [default: {defaults.TIMEOUT_SECONDS:g}]",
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
    """Ask Claude a QUESTION, or with - the one on stdin, and stream the answer."""
    if system is not None and system_file is not None:
        raise InputError("give --system or --system-file, not both")
    question = read_question(question)
    system = read_system(system_file) if system_file is not None else system
    _quiet_libraries()
    try:
        with traced_command(flags) as run, answer_stream() as stdout:
            functions = [function for module in tools for function in load_tools(module)]
            adapter = _adapter_class(via)(
                model, system=system, tools=functions, mcp_servers=mcp_config, timeout=timeout
            )
            with adapter:
                reply = (
                    adapter.chat(question)
                    if run.prints_json
                    else _stream(adapter, question, AnswerWriter(stdout))
                )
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
    from otel_claude_agent.genai.scrubbing import Scrubber
    from otel_claude_agent.views.wording import visible

    masked = Scrubber(_MAX_ERROR_CHARACTERS).text(message) or ""
    click.echo(f"otel-claude: {visible(masked, _MAX_ERROR_CHARACTERS)}", err=True)
    sys.exit(1)
