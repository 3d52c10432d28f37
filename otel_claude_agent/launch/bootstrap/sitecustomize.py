"""Every Python under `otel-claude run` runs this at start-up, whatever its version or environment."""

import os
import sys


def _run_the_hidden_sitecustomize():
    # type: () -> None
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


def _start_tracing():
    # type: () -> None
    loaded_before = set(sys.modules)
    try:
        from otel_claude_agent.launch.startup import start
    except (ImportError, SyntaxError):
        _tell_the_launcher()
    else:
        start(loaded_before)


def _tell_the_launcher():
    # type: () -> None
    try:
        import json

        folder = json.loads(os.environ["_OTEL_CLAUDE_RUNS"])[-1]["folder"]
        fact = os.open(folder + "/fact-not-installed", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        os.write(fact, sys.executable.encode())
        os.close(fact)
    except (LookupError, OSError, ValueError):
        pass


try:
    _run_the_hidden_sitecustomize()
finally:
    _start_tracing()
