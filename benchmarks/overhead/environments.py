"""A virtual environment for each subject, and processes in it that see nothing of this machine's settings."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.overhead.subjects import OURS, SHARED_PINS, Subject
from otel_claude_agent.testing import clean_environment

CHECKOUT = Path(__file__).resolve().parents[2]
_ROOT = Path.home() / ".cache" / "otel-claude-agent" / "bench"
# Never dialled: the clients answer from memory.
_BASE_URL = "http://127.0.0.1:9"


def program(subject: Subject, name: str = "python") -> str:
    return str(_ROOT / subject.name / "bin" / name)


def variables(home: Path, subject: Subject, *, content: bool = False) -> dict[str, str]:
    settings = subject.content_on if content else subject.content_off
    return clean_environment(home, _BASE_URL, PYTHONHASHSEED="0", **settings)


def install(subject: Subject) -> None:
    """Makes the subject's environment, unless the one from an earlier run is still right."""
    requirements = [*SHARED_PINS, *subject.pins]
    recipe = [sys.version]
    if subject is OURS:
        requirements += ["--editable", os.fspath(CHECKOUT)]
        recipe.append((CHECKOUT / "pyproject.toml").read_text())
    wanted = "\n".join(recipe + requirements)
    folder = _ROOT / subject.name
    stamp = folder / "recipe.txt"
    if not stamp.exists() or stamp.read_text() != wanted:
        if shutil.which("uv") is None:
            raise SystemExit("The benchmark makes its environments with uv, which is not on PATH.")
        print(f"Installing {subject.title} in {folder}", file=sys.stderr)
        subprocess.run(["uv", "venv", "--quiet", "--clear", "--python", sys.executable, folder], check=True)
        pip = ["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", folder]
        subprocess.run([*pip, *requirements], check=True)
        stamp.write_text(wanted)
    if subject is OURS:
        compile_all = [program(subject), "-m", "compileall", "-q", CHECKOUT / "otel_claude_agent"]
        subprocess.run(compile_all, check=True)
