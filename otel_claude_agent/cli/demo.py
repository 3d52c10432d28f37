"""`otel-claude demo`."""

from typing import Any

import click

from otel_claude_agent.cli.traced_command import traced_command
from otel_claude_agent.cli.tracing_flags import tracing_flags
from otel_claude_agent.core.errors import require_extra
from otel_claude_agent.core.settings import read_variable


@click.command()
@click.option(
    "--via",
    type=click.Choice(("api", "agent")),
    default="api",
    show_default=True,
    help="A tool loop on the anthropic SDK, or an agent with a subagent on the Agent SDK.",
)
@tracing_flags
def demo(via: str, **flags: Any) -> None:
    """Trace a small tool loop, with no key and no network."""
    if via == "agent":
        require_extra("claude_agent_sdk", "agent")
        from otel_claude_agent.cli.demo_agent import run_scenario
    else:
        from otel_claude_agent.cli.demo_api import run_scenario
    if flags["trace"] is None:
        # The trace is what a demo is for, also when its spans are saved or exported.
        flags["trace"] = read_variable("trace") is not False
    with traced_command(flags) as run:
        click.echo(
            "The SDK and the tools are real. The model is scripted, and nothing is billed.\n", err=True
        )
        run.result = run_scenario()
        if not run.prints_json:
            click.echo(run.result)
