"""What the processes of a run are told about it, through their environment."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

from otel_claude_agent.core.settings import Settings

# The Claude CLI keeps variables that begin with OTEL_ from the tools and servers that it starts.
RUNS_VARIABLE = "_OTEL_CLAUDE_RUNS"
DEVICE_FOLDERS = ("/dev/", "/proc/")
"""A path in one of these, such as /dev/stdout, means something else in each process."""
_BOOTSTRAP = os.path.join(os.path.dirname(__file__), "bootstrap")


class RunConfig(NamedTuple):
    """One run, as its traced processes know it. It holds no password."""

    folder: str
    """The channel's folder."""
    owner: int
    """The id of the process that the user started. The summary is printed when it ends."""
    stderr: str
    """The identity of the stderr that the run began with."""
    settings: Settings
    is_recorded: bool = False
    replay_url: str | None = None


def inherited_runs() -> list[RunConfig]:
    """The runs that this process is part of, the outermost first."""
    described = json.loads(os.environ.get(RUNS_VARIABLE) or "[]")
    return [RunConfig(**{**run, "settings": Settings(**run["settings"])}) for run in described]


def variables_for(run: RunConfig) -> dict[str, str]:
    """The variables that make each Python report to this run, and to those around it."""
    runs = (*inherited_runs(), run)
    described = [{**each._asdict(), "settings": each.settings._asdict()} for each in runs]
    path = os.environ.get("PYTHONPATH", "")
    if _BOOTSTRAP not in path.split(os.pathsep):
        path = os.pathsep.join(filter(None, (_BOOTSTRAP, path)))
    return {RUNS_VARIABLE: json.dumps(described), "PYTHONPATH": path}
