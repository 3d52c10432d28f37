"""What is printed when a run ends: its summary or its JSON trace, and the link to Jaeger."""

from __future__ import annotations

import json
from typing import Any

from otel_claude_agent.core.settings import Settings
from otel_claude_agent.export.ledger import Share
from otel_claude_agent.export.stderr import Stderr

JAEGER_UI = "http://localhost:16686"


def trace_document(shares: list[Share]) -> dict[str, Any]:
    from otel_claude_agent.runs.summary import Summary

    shares = [share for share in shares if "summary" in share]
    # The calls that an MCP server of this run served have been counted by their caller.
    shares = [share for share in shares if not share["only_serves"]] or shares
    summary = Summary()
    for share in shares:
        summary.add_state(share["summary"])
    events = [event for share in shares for event in share["events"]]
    if len(shares) > 1:
        events.sort(key=lambda event: event["timestamp"])
    return {"trace": {"events": events, "summary": summary.as_json()}}


def print_last_word(
    shares: list[Share], settings: Settings, stderr: Stderr, *, with_json: bool = True
) -> None:
    if settings.trace and settings.trace_format == "text" and any("summary" in share for share in shares):
        from otel_claude_agent.render.text import summary_line

        stderr.print("\n" + summary_line(trace_document(shares)["trace"]["summary"], stderr.has_colour))
    if traces := [share["jaeger_trace"] for share in shares if share.get("jaeger_trace")]:
        stderr.print(f"Jaeger: {JAEGER_UI}/trace/{traces[-1]}")
    if settings.trace and settings.trace_format == "json" and with_json:
        stderr.print(json.dumps(trace_document(shares)))


def conclude_run(shares: list[Share], settings: Settings, stderr: Stderr, hint: str | None = None) -> None:
    """The end of `otel-claude run`, which also speaks up when there was nothing to trace."""
    if not any(share.get("called") for share in shares):
        if lacking := [share["not_installed_in"] for share in shares if "not_installed_in" in share]:
            hint = f"otel-claude-agent is not installed in {lacking[0]}"
        elif not any(share.get("imported") for share in shares):
            hint = hint or "no Python process imported anthropic or claude_agent_sdk"
        stderr.notice("no Claude call was seen" + (f": {hint}" if hint else ""))
    print_last_word(shares, settings, stderr)
