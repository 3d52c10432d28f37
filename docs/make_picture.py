"""Draw the pictures in docs/ from real runs against the scripted API: python -m docs.make_picture

The pictures of the page need Chromium on PATH.
"""

import contextlib
import io
import os
import pty
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

from otel_claude_agent.testing import clean_environment
from tests.support.browser import chromium
from tests.support.long_agent import otel_claude, save_runs
from tests.support.service import Service

DOCS = Path(__file__).parent


def run_demo() -> str:
    screen, terminal = pty.openpty()
    with tempfile.TemporaryDirectory() as home:
        environment = clean_environment(home, "http://127.0.0.1:1", TERM="xterm")
        command = [sys.executable, "-m", "otel_claude_agent", "demo"]
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, env=environment, check=True)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", 0) as reader:
        while chunk := reader.read(4096):
            shown += chunk
    return shown.decode().replace("\r\n", "\n").rstrip()


def draw_trace() -> None:
    console = Console(record=True, width=116, file=io.StringIO())
    console.print(Text.from_ansi(run_demo()))
    picture = console.export_svg(title="otel-claude demo", unique_id="trace")
    # The picture must not fetch a font.
    (DOCS / "trace.svg").write_text(re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL))


def draw_page() -> None:
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        saved, page = Path(scratch, "agent.jsonl"), Path(scratch, "report.html")
        save_runs(saved, turns=250, pace=0.02)
        otel_claude(page.parent, "report", saved, "--html", page, "--include-content")
        tab = browser.new_page(viewport={"width": 1280, "height": 1120})
        tab.goto(page.as_uri())
        tab.screenshot(path=DOCS / "page.png")
        tab.click("#misses a")
        tab.emulate_media(color_scheme="dark")
        tab.set_viewport_size({"width": 1440, "height": 900})
        tab.reload()
        tab.screenshot(path=DOCS / "page-step.png")

        service = Service().three_days().write(Path(scratch, "service.jsonl"))
        otel_claude(page.parent, "report", service, "--by", "customer", "--html", page)
        tab = browser.new_page(viewport={"width": 1440, "height": 900})
        tab.goto(page.as_uri())
        tab.click("#by-1 >> text=globex")
        tab.click("#steps-cost-chart svg .mark")
        tab.evaluate("location.hash += '&step=436'")
        tab.reload()
        tab.screenshot(path=DOCS / "page-filter.png")


if __name__ == "__main__":
    draw_trace()
    draw_page()
