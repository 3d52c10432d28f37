"""The text trace: a line for each event, and one for the summary."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from datetime import datetime

from otel_claude_agent.core.wording import (
    at_least,
    cache_fault,
    counted,
    dollars,
    duration,
    joined,
    literal,
    money,
    percent,
    preview,
    total_cost,
    visible,
)
from otel_claude_agent.render.lanes import Lanes
from otel_claude_agent.runs.event_types import CacheVerdict, Event
from otel_claude_agent.runs.summary import SummaryJson

BOLD, DIM, RED, GREEN, YELLOW, BLUE, MAGENTA, CYAN = 1, 2, 31, 32, 33, 34, 35, 36


def wants_colour(descriptor: int) -> bool:
    return os.isatty(descriptor) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(text: str, code: int, colour: bool) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if colour and text and code else text


_TAG_COLOURS = (GREEN, YELLOW, BLUE, MAGENTA, CYAN)
_CLOCK_WIDTH = len("[12:34:56.001] ")
_HEADING_WIDTH = 15
_DEEPEST_INDENT = 12
_ONE_ARGUMENT, _ALL_ARGUMENTS, _LONG_TEXT = 80, 240, 400

_HEADINGS = {
    "llm_request": ("→ LLM request", CYAN),
    "llm_response": ("← LLM response", CYAN),
    "tool_call": ("→ Tool", GREEN),
    "tool_result": ("← Tool result", GREEN),
    "subagent_start": ("→ Subagent", MAGENTA),
    "subagent_end": ("← Subagent", MAGENTA),
    "agent_start": ("→ Agent", MAGENTA),
    "agent_error": ("← Agent", MAGENTA),
}
_ENDINGS = {
    "end_turn": "final",
    "stop": "final",
    "stop_sequence": "final",
    "tool_use": "tool call requested",
    "tool_call": "tool call requested",
    "max_tokens": "cut off at max_tokens",
    "length": "cut off at max_tokens",
    "pause_turn": "paused",
    "refusal": "refused",
}


class TextTrace:
    """Turns events into the lines of the text trace. Give it the events in order."""

    def __init__(self, colour: bool = False) -> None:
        self._colour = colour
        self._lanes = Lanes()

    def lines(self, event: Event) -> str:
        colour = self._colour
        clock = datetime.fromisoformat(event["timestamp"]).astimezone().time().isoformat("milliseconds")
        heading, hue = _HEADINGS.get(event["type"]) or (note_heading(event), YELLOW)
        hue = RED if event.get("success") is False else hue
        indent = "  " * min(event.get("depth", 0), _DEEPEST_INDENT)
        lead, margin = indent, " " * _CLOCK_WIDTH + indent
        if tag := self._lanes.tag(event):
            lead = f"{paint(f'#{tag}', _TAG_COLOURS[int(tag, 16) % len(_TAG_COLOURS)], colour)} {indent}"
            margin += " " * (len(tag) + 2)
        lead += paint(heading.ljust(_HEADING_WIDTH), hue, colour)
        first = f"{paint(f'[{clock}]', DIM, colour)} {lead} {_detail(event)}".rstrip()
        if whose := _whose(event):
            first += paint(f"  [{whose}]", DIM, colour)
        below = (margin + paint(text, hue, colour) for text, hue in lines_below(event))
        return "\n".join((first, *below))


def summary_line(summary_json: SummaryJson, colour: bool = False) -> str:
    return f"{paint('Trace summary:', BOLD, colour)} {joined(summary_parts(summary_json))}"


def summary_parts(summary: SummaryJson) -> list[str]:
    partial, faults = summary["partialCalls"], summary["cacheFaults"]
    output = at_least(f"{summary['tokensOut']:,}", partial)
    parts = (
        counted(summary["modelCalls"], "model call") + _failures(summary["modelErrors"], summary["retries"]),
        counted(summary["toolCalls"], "tool call") + _failures(summary["toolErrors"]),
        duration(summary["totalDurationMs"]),
        f"tokens {summary['tokensIn']:,} in / {output} out",
        (summary["cacheReadTokens"] or summary["cacheWriteTokens"] or faults)
        and f"{percent(summary['cacheHitRate'] or 0)} cached",
        total_cost(summary),
        _auto_cache_saving(summary["autoCacheSavedUsd"]),
        summary["refusedCalls"] and f"{summary['refusedCalls']:,} refused by a budget",
        partial and f"output unknown for {counted(partial, 'call')}",
        summary["simulatedCalls"] and f"usage simulated for {counted(summary['simulatedCalls'], 'call')}",
        summary["estimatedCalls"] and f"cost estimated for {counted(summary['estimatedCalls'], 'call')}",
        *(f"leaves out {visible(gap['what'], 1000)}" for gap in summary["gaps"]),
    )
    return [part for part in parts if part]


def _auto_cache_saving(usd: float | None) -> str | None:
    return None if usd is None else f"--auto-cache {'added' if usd < 0 else 'saved'} {money(abs(usd))}"


def _whose(event: Event) -> str:
    """The route and the labels of the request that the event belongs to."""
    labels = (f"{name}={value}" for name, value in event.get("labels", {}).items())
    return visible(" ".join(filter(None, (event.get("route"), *labels))))


def _detail(event: Event) -> str:
    """What the first line of an event says after its heading."""
    agent = visible(event.get("agent", ""))
    match event["type"]:
        case "llm_request":
            sizes = ((event.get("messages", 0), "message"), (event.get("tools", 0), "tool"))
            return joined((visible(event["model"]), *(counted(*size) for size in sizes if size[0])))
        case "llm_response":
            source = event.get("usageSource")
            learned = source and f"{visible(event['model'])} ({visible(source).replace('_', ' ')})"
            return joined((learned or duration(event["durationMs"]), _usage(event), outcome(event)))
        case "tool_call":
            return visible(event["tool"]) + (f"({arguments(event['args'])})" if "args" in event else "")
        case "tool_result":
            return joined((visible(event["tool"]), duration(event["durationMs"]), outcome(event) or "ok"))
        case "subagent_end" | "agent_error":
            cost = total_cost({"unpricedCalls": 0, **event, "costUsd": event.get("totalCostUsd")})
            return joined((agent, duration(event["durationMs"]), cost, outcome(event) or "ok"))
        case "note":
            return arguments(event["details"])
    return agent


def _usage(response: Event) -> str:
    if "tokensIn" not in response and "tokensOut" not in response:
        return "usage unknown" if response.get("usagePartial") else ""
    cached, thinking = response.get("cacheReadTokens"), response.get("thinkingTokens")
    tokens = f"{response.get('tokensIn', 0):,} in" + (f" ({cached:,} cached)" if cached else "")
    tokens += f" / {response['tokensOut']:,} out" if "tokensOut" in response else " / ? out"
    tokens += f" ({thinking:,} thinking)" if thinking else ""
    if "costUsd" not in response:
        return f"{tokens} · unpriced"
    return f"{tokens} · {'' if 'tokensOut' in response else 'at least '}{dollars(response['costUsd'])}"


def outcome(event: Event) -> str:
    """How a step ended; empty if there is nothing to say."""
    if event["success"]:
        reason = event.get("stopReason", "")
        return _ENDINGS.get(reason) or visible(reason)
    kind, status, error = event.get("errorType"), event.get("statusCode"), event["error"]
    label = visible(kind or "") + (f" {status}" if status and str(status) != kind else "")
    said = (label.strip(), "" if error in (kind, "error") else visible(error, _LONG_TEXT))
    return ": ".join(filter(None, ("failed", *said)))


def _cache_line(cache: CacheVerdict) -> str | None:
    cause, api_reason, lost = cache.get("cause"), cache.get("apiReason"), cache.get("lostUsd")
    if not cause and not api_reason:
        return None
    parts = (
        cause and cache_fault(cause, cache.get("location"), cache.get("offset")),
        lost and f"{dollars(lost)} lost",
        api_reason and f"the API says {visible(api_reason)}",
    )
    heading = {"miss": "cache miss", "uncached": "not cached"}.get(cache.get("outcome", ""), "cache")
    return f"! {heading}: {joined(parts)}"


def lines_below(event: Event | None) -> Iterator[tuple[str, int]]:
    """What is said below an event's first line, each with its colour: a cache miss, and content."""
    if event is None:
        return
    cache = event.get("cache", {})
    miss = _cache_line(cache)
    if miss:
        yield miss, YELLOW
        for label, text in (("was", cache.get("before")), ("now", cache.get("after"))):
            if text is not None:
                yield f"  {label}: {literal(text, _LONG_TEXT)}", YELLOW
        if "fix" in cache:
            yield f"  fix: {cache['fix']}", DIM
    if "prompt" in event:
        yield f"  prompt: {preview(event['prompt'], _LONG_TEXT)}", DIM
    for key in ("thinking", "reply", "result"):
        if key in event:
            yield f"  {key}: {literal(event[key], _LONG_TEXT)}", DIM


def note_heading(event: Event) -> str:
    return "! " + visible(event["name"], 40).replace("_", " ").replace(".", " ").capitalize()


def arguments(given: object) -> str:
    if not isinstance(given, dict):
        return literal(given, _ALL_ARGUMENTS)
    first = itertools.islice(given.items(), _ALL_ARGUMENTS // 4)
    pairs = ", ".join(f"{visible(name, 40)}={literal(value, _ONE_ARGUMENT)}" for name, value in first)
    return visible(pairs, _ALL_ARGUMENTS)


def _failures(failed: int, retries: int = 0) -> str:
    counts = [f"{failed:,} failed"] if failed else []
    if retries:
        counts.append(counted(retries, "retry", "retries"))
    return f" ({', '.join(counts)})" if counts else ""
