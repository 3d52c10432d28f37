"""How long the page takes to write, open and use: `python -m benchmarks.page [STEPS...]`.

Needs Chromium on PATH.
"""

import statistics
import tempfile
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from playwright.sync_api import Browser

from benchmarks.report import megabytes, sizes_asked_for
from tests.support.browser import chromium
from tests.support.long_agent import otel_claude, save_runs
from tests.support.service import Service
from tests.support.tool_loop import tool_loop

TURNS, REPEATS = 50, 3
LONGEST_AGENT_RUN = 10_000
"""In steps. A longer one takes minutes to make, so only the service is measured at greater sizes."""
STEPS_OF_A_ROUND = 24
"""Each of the service's three customers asks two routes, and a request is four steps."""
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def seconds_in(browser: Browser, page: Path) -> list[float]:
    """Until each is painted: the overview, the list, the last step, a filter and a search.

    The second figure is the CPU time that the tab has taken to open, which a busy machine changes less.
    """
    tab = browser.new_page(viewport={"width": 1400, "height": 900})
    tools = tab.context.new_cdp_session(tab)
    tools.send("Performance.enable")
    actions = (
        (lambda: tab.goto(page.as_uri()), "#tiles dd"),
        (lambda: tab.keyboard.press("s"), "#rows .row"),
        (lambda: tab.press("#tree", "End+Enter"), "#detail .figures"),
        (lambda: tab.select_option("#only", "chat"), "#clear"),
        (lambda: tab.fill("#find", "sonnet"), ".chip:has-text('sonnet')"),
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


def runs_of(folder: Path, steps: int) -> Iterator[tuple[str, Path, tuple[str, ...]]]:
    """Each with its label, its file and the flags of its report."""
    saved = folder / f"service-{steps}.jsonl"
    Service().three_days(every=timedelta(days=3) * STEPS_OF_A_ROUND / steps).write(saved)
    yield f"{steps:,} steps of a service, by customer", saved, ("--by", "customer")
    if steps <= LONGEST_AGENT_RUN:
        saved = folder / f"agents-{steps}.jsonl"
        save_runs(saved, turns=TURNS, conversations=max(steps // 2 // TURNS, 1))
        yield f"{steps:,} steps, in conversations of {2 * TURNS}", saved, ()
        yield "The same, with content", saved, ("--include-content",)
        saved = tool_loop([[("search", 10)]] * (steps // 2)).write(folder / "one.jsonl")
        yield f"{steps:,} steps, in one conversation", saved, ()


def print_rows(browser: Browser, folder: Path, steps: int) -> None:
    page = folder / "page.html"
    for label, saved, flags in runs_of(folder, steps):
        start = time.perf_counter()
        otel_claude(folder, "report", saved, "--html", page, *flags)
        writing = time.perf_counter() - start
        tries = (seconds_in(browser, page) for _ in range(REPEATS))
        times = (
            f"{seconds:.2f} s" for seconds in (writing, *map(statistics.median, zip(*tries, strict=True)))
        )
        print(f"| {' | '.join((label, megabytes(saved), megabytes(page), *times))} |", flush=True)


def main() -> None:
    sizes = sizes_asked_for(__doc__, "steps", 10_000)
    print(
        "| Run | Saved file | Page | Write | Open | Its CPU | List | A step | Filter | Search |\n|---|"
        + "--:|" * 9
    )
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        for steps in sizes:
            print_rows(browser, Path(scratch), steps)


if __name__ == "__main__":
    main()
