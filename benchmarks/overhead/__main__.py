"""Installs the peers in an environment of their own, and runs `compare` there with none of your settings."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.overhead.subjects import PINS, scratch_variables

CHECKOUT = Path(__file__).resolve().parents[2]
_FOLDER = CHECKOUT / ".venv" / "bench"
_PYTHON = _FOLDER / "bin" / "python"


def _install() -> None:
    """Makes the environment, unless the one from an earlier run is still right."""
    recipe = "\n".join([sys.version, *PINS, (CHECKOUT / "pyproject.toml").read_text()])
    stamp = _FOLDER / "recipe.txt"
    if not stamp.exists() or stamp.read_text() != recipe:
        uv = shutil.which("uv", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
        if uv is None:
            raise SystemExit("The benchmark makes its environment with uv, which is not on PATH.")
        print(f"Installing the peers in {_FOLDER}", file=sys.stderr)
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, _FOLDER], check=True)
        pip = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", _FOLDER]
        subprocess.run([*pip, *PINS, "--editable", CHECKOUT], check=True)
        stamp.write_text(recipe)
    subprocess.run([_PYTHON, "-m", "compileall", "-q", CHECKOUT / "otel_claude_agent"], check=True)


if __name__ == "__main__":
    _install()
    with TemporaryDirectory() as home:
        command = [_PYTHON, "-m", "benchmarks.overhead.compare", *sys.argv[1:]]
        sys.exit(subprocess.run(command, cwd=CHECKOUT, env=scratch_variables(home)).returncode)
