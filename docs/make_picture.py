"""Draw docs/trace.svg from a real run of `otel-claude demo` on a terminal."""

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


def main() -> None:
    console = Console(record=True, width=116, file=io.StringIO())
    console.print(Text.from_ansi(run_demo()))
    picture = console.export_svg(title="otel-claude demo", unique_id="trace")
    # The picture must not fetch a font.
    Path(__file__).with_name("trace.svg").write_text(
        re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL)
    )


if __name__ == "__main__":
    main()
