"""How long the page takes to write, open and use: `python -m benchmarks.page [STEPS...]`.

Needs Chromium on PATH.
"""

import statistics
import tempfile
import time
from pathlib import Path

import msgspec
from playwright.sync_api import Browser

from benchmarks.report import megabytes, sizes_asked_for
from otel_claude_agent.core.records import SentRequest
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.spans import names
from tests.support.browser import chromium
from tests.support.conversations import Worker
from tests.support.long_agent import otel_claude, prose, save_runs
from tests.support.saved import SONNET, Saved, at

TURNS, REPEATS = 50, 3
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def save_one_conversation(path: Path, calls: int) -> None:
    """Made-up spans with real descriptions of their prompts. Sending requests this long is too slow."""
    saved, worker, messages, cached = Saved(), Worker(), [], 0
    agent = saved.agent("long", 0, calls * 1000)
    messages.append({"role": "user", "content": prose(0, 2000)})
    for turn in range(calls):
        start, total = turn * 1000, 3000 + 60 * turn
        params = {"model": SONNET, "cache_control": {"type": "ephemeral"}, "messages": messages}
        body = msgspec.json.encode(params)
        request = SentRequest(body, params, SONNET, "scope", None, at(start), at(start + 100))
        verdict = worker.judge(request, Usage(0, 30, cached, total - cached))
        usage = {names.CACHE_READ_TOKENS: cached, names.CACHE_WRITE_TOKENS: total - cached}
        saved.chat(
            start, start + 700, agent, usage | {names.PROMPT: verdict.prompt}, tokens=(total, 30), cost=None
        )
        saved.tool("search", start + 700, start + 990, agent)
        call = {"type": "tool_use", "id": f"toolu_{turn}", "name": "search", "input": {"page": turn}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": prose(turn, 10)}
        messages += ({"role": "assistant", "content": [call]}, {"role": "user", "content": [result]})
        cached = total
    saved.write(path)


def seconds_in(browser: Browser, page: Path) -> list[float]:
    """Until each is painted: the overview, the list, the last model call, and a search.

    The second figure is the CPU time that the tab has taken to open, which a busy machine changes less.
    """
    tab = browser.new_page(viewport={"width": 1400, "height": 900})
    tools = tab.context.new_cdp_session(tab)
    tools.send("Performance.enable")
    actions = (
        (lambda: tab.goto(page.as_uri()), "#overview-chart svg .read"),
        (lambda: tab.keyboard.press("s"), "#rows .row"),
        (lambda: tab.locator("#steps-chart svg").press("End+Enter"), ".blocks"),
        (lambda: tab.fill("#find", "search"), "#clear:visible"),
    )
    seconds = []
    for action, sign in actions:
        start = time.perf_counter()
        action()
        tab.wait_for_selector(sign)
        tab.evaluate(PAINTED)
        seconds.append(time.perf_counter() - start)
        if len(seconds) == 1:
            metrics = tools.send("Performance.getMetrics")["metrics"]
            seconds += (each["value"] for each in metrics if each["name"] == "ProcessTime")
    tab.close()
    return seconds


def print_rows(browser: Browser, folder: Path, steps: int) -> None:
    many, one, page = (folder / name for name in (f"many-{steps}.jsonl", "one.jsonl", "page.html"))
    save_runs(many, turns=TURNS, conversations=max(steps // 2 // TURNS, 1))
    save_one_conversation(one, steps // 2)
    for label, saved, flags in (
        (f"{steps:,} steps, in conversations of {2 * TURNS}", many, ()),
        ("The same, with content", many, ("--include-content",)),
        (f"{steps:,} steps, in one conversation", one, ()),
    ):
        start = time.perf_counter()
        otel_claude(folder, "report", saved, "--html", page, *flags)
        writing = time.perf_counter() - start
        tries = (seconds_in(browser, page) for _ in range(REPEATS))
        times = (
            f"{seconds:.2f} s" for seconds in (writing, *map(statistics.median, zip(*tries, strict=True)))
        )
        print(f"| {' | '.join((label, megabytes(saved), megabytes(page), *times))} |", flush=True)


def main() -> None:
    sizes = sizes_asked_for(__doc__, "steps", 1000)
    print("| Run | Saved file | Page | Write | Open | Its CPU | List | A step | Search |\n|---|" + "--:|" * 8)
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        for steps in sizes:
            print_rows(browser, Path(scratch), steps)


if __name__ == "__main__":
    main()
