"""Each step as data for the page's scripts: its row in the list, and what its panel shows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.cache.rules import FIXES
from otel_claude_agent.core.wording import cache_fault, duration, total_cost, visible
from otel_claude_agent.render.page.content import Content, text_form
from otel_claude_agent.render.page.figures import figures_of
from otel_claude_agent.render.page.palette import Palette
from otel_claude_agent.render.page.prompts import Prompts
from otel_claude_agent.render.page.stores import MAX_CONTENT_CHARACTERS, Store, Texts
from otel_claude_agent.render.tables import prompt_change
from otel_claude_agent.runs.conversations import requests_before
from otel_claude_agent.runs.run import Run
from otel_claude_agent.runs.traces import Node, Trace
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import CONTENT, Attributes, labels_of
from otel_claude_agent.spans.content import without_content
from otel_claude_agent.spans.masking import Scrubber

MAX_STEPS = 50_000
_LONGEST_ATTRIBUTE = 4000

_KINDS = {names.CHAT: "chat", names.EXECUTE_TOOL: "tool", names.INVOKE_AGENT: "agent", None: "other"}
_NEVER_LISTED = CONTENT | {names.PROMPT}
_OUR_NAMES = {value: None for name, value in vars(names).items() if name.isupper() and type(value) is str}
_FREE_OF_CONTENT = without_content(_OUR_NAMES).keys() - {names.EXCEPTION_MESSAGE}


class Steps:
    def __init__(self, run: Run, bill: Bill, palette: Palette, include_content: bool) -> None:
        self._run, self._bill = run, bill
        self._palette, self._include_content = palette, include_content
        self._texts, self._pairs = Texts(), Store()
        self._prompts, self._content = Prompts(self._texts, palette), Content(self._texts)
        traces = [trace for whole in run.traces if (trace := whole.essentials())] or run.traces
        self._total = sum(len(trace.nodes) for trace in traces)
        self.traces = _within_limit(traces)
        self._nodes = [node for trace in self.traces for node in trace.nodes]
        self._indexes = {node: index for index, node in enumerate(self._nodes)}
        self.numbered = {node.number: node for node in self._nodes if node.number}
        self.tools_before: dict[int, list[Node]] = {}
        """By the number of a model call, the tool calls since its agent's call before."""
        calls = [node.call for node in self._nodes if node.call and node.call.is_billed]
        bill.restore_prompts(calls)
        # A trace of one step would fill its whole line, so those share one scale.
        longest = max((trace.duration_ms for trace in self.traces if len(trace.nodes) == 1), default=0) or 1
        self._rows = [
            self._row(node, trace.extent(node) if len(trace.nodes) > 1 else (0, node.duration_ms / longest))
            for trace in self.traces
            for node in trace.nodes
        ]
        self._calls = self._link_calls()
        for call, context in bill.contexts(calls):
            if node := self.numbered.get(call.step or 0):
                self._row_of(node)["context"] = palette.layered(context)

    def link(self, node: Node) -> str:
        return f"#step={node.number}" if node.number else f"#span={self._indexes[node]}"

    def warnings(self) -> Iterator[str]:
        if len(self._nodes) < self._total:
            yield (
                f"The chart and the list have {len(self._nodes):,} of {self._total:,} steps, "
                "from the costliest traces. The totals cover all. "
                "--since, --until and --conversation choose others."
            )
        if self._texts.is_cut:
            yield f"Content beyond {MAX_CONTENT_CHARACTERS:,} characters is left out. show --step has it."

    def as_json(self) -> dict[str, Any]:
        return {
            "hasContent": self._include_content,
            "series": self._palette.series(),
            "steps": [
                {key: value for key, value in row.items() if value not in (None, [])} for row in self._rows
            ],
            "calls": [
                self._indexes[node] for node in self._calls if node.call and node.call.usage.input_tokens
            ],
            "texts": self._texts.as_json(),
            "pairs": self._pairs.as_json(),
            **self._prompts.as_json(),
            **self._content.as_json(),
        }

    def _row_of(self, node: Node) -> dict[str, Any]:
        return self._rows[self._indexes[node]]

    def _row(self, node: Node, extent: tuple[float, float]) -> dict[str, Any]:
        step, texts = node.step, self._texts
        assert step is not None, "the run was read without its steps"
        labels = map(str, labels_of(step.attributes).values())
        row: dict[str, Any] = {
            "number": node.number or None,
            "kind": _KINDS[node.operation],
            "name": visible(node.name or node.title),
            "level": node.level,
            "extent": [round(share, 4) for share in extent],
            "ms": round(node.duration_ms, 2),
            "time": duration(node.duration_ms),
            "error": node.error and visible(node.error),
            "conversation": node.conversation and texts.add(node.conversation),
            "keywords": [texts.add(word) for word in (*labels, node.site, node.trace_id) if word],
            "figures": [self._pair(name, value) for name, value in figures_of(node) if value],
            "attributes": [self._pair(name, value) for name, value in self._showable(step.attributes)],
            "events": [
                self._pair(
                    f"+{duration(max(event.time_ns - node.start_ns, 0) / 1e6)} {visible(event.name)}",
                    "\n".join(f"{name}: {value}" for name, value in self._showable(event.attributes)),
                )
                for event in step.events
            ],
        }
        if (spend := node.spend) and (spend.tokens_in or spend.tokens_out):
            read, written = spend.cache_read_tokens, spend.cache_write_tokens
            row |= {
                "tokensIn": spend.tokens_in,
                "tokensOut": "?" if spend.partial_calls and not spend.tokens_out else f"{spend.tokens_out:,}",
                "billed": [read, written, max(spend.tokens_in - read - written, 0)],
                "usd": round(spend.cost_usd, 7),
                "cost": total_cost(spend.as_json(), brief=True),
            }
        if fault := node.cache_fault:
            advice = texts.add(f"Fix: {FIXES[fault.cause]}") if fault.cause in FIXES else None
            row |= {"miss": cache_fault(*fault), "missPlace": fault.location, "advice": advice}
        if sent := node.call and node.call.sent:
            row["prompt"] = self._prompts.add(sent)
        if self._include_content:
            read_content = self._content.of_tool if row["kind"] == "tool" else self._content.of_call
            row |= read_content(step.attributes)
            row["errorText"] = texts.add_content(step.status_message) if step.status_message else None
        return row

    def _pair(self, name: str, value: str) -> int:
        return self._pairs.add((self._texts.add(name), self._texts.add(value)))

    def _showable(self, attributes: Attributes) -> Iterator[tuple[str, str]]:
        """Any text under a name that we do not know may be content, or hold a secret."""
        for name, value in attributes.items():
            if name in _NEVER_LISTED:
                continue
            if isinstance(value, (int, float)):
                yield name, str(value).lower()
            elif name in _FREE_OF_CONTENT or name.startswith(names.LABEL_PREFIX):
                yield name, text_form(value)
            elif self._include_content:
                yield name, text_form(Scrubber(_LONGEST_ATTRIBUTE).value(value))

    def _link_calls(self) -> list[Node]:
        """Ties each call to the request and the tool calls before it. Returns them by conversation."""
        conversations: dict[str | None, list[Node]] = defaultdict(list)
        tools: dict[object, list[Node]] = defaultdict(list)
        for node in sorted(self._nodes, key=attrgetter("start_ns")):
            if node.operation == names.EXECUTE_TOOL:
                tools[node.conversation, node.agent].append(node)
            elif node.operation == names.CHAT:
                conversations[node.conversation].append(node)
                self.tools_before[node.number] = tools.pop((node.conversation, node.agent), [])
                self._size_results(node)
        for later, earlier in requests_before(self._run.chats()).items():
            if later.number in self.numbered and earlier.number in self.numbered:
                self._compare(self.numbered[later.number], self.numbered[earlier.number])
        return [node for calls in conversations.values() for node in calls]

    def _compare(self, chat: Node, before: Node) -> None:
        change = chat.call and before.call and self._bill.change_of(chat.call, before.call)
        self._row_of(chat).update(before=self._indexes[before], change=change and prompt_change(change))

    def _size_results(self, chat: Node) -> None:
        """A tool call learns the size of its result, where the next prompt has just one of that tool."""
        sent = chat.call and chat.call.sent
        if not (sent and (reply := sent.prompt.messages.reply)):
            return
        latest = [prefix.block for prefix in sent.prompt.messages.after(reply.count)]
        for tool in self.tools_before[chat.number]:
            results = [block for block in latest if (block.kind, block.name) == ("tool_result", tool.name)]
            if len(results) == 1:
                row = self._row_of(tool)
                row["added"] = round(results[0].tokens)
                row["figures"].append(self._pair("Result", f"{row['added']:,} tokens"))


def _within_limit(traces: list[Trace]) -> list[Trace]:
    """The costliest traces that fit. Of one that is too long by itself, its start."""
    kept: list[Trace] = []
    room = MAX_STEPS
    for trace in sorted(traces, key=lambda trace: -trace.spend().cost_usd):
        if len(trace.nodes) <= room or not kept:
            kept.append(trace if len(trace.nodes) <= room else Trace.of(trace.nodes[:room]))
            room -= len(kept[-1].nodes)
    return sorted(kept, key=attrgetter("start_ns"))
