"""Why a run saw no call to Claude."""

import contextlib
import os
import re
from collections.abc import Collection, Sequence

from otel_claude_agent.launch import folder

PYTHON = re.compile(r"python[\d.]*t?")
_SKIPS_START_UP = re.compile(r"-[bBdiOPqsuvx]*([EIS])")
_LONGEST_PATH = 1000


def why_untraceable(command: Sequence[str]) -> str | None:
    """What in the command itself rules tracing out, if anything does."""
    if not PYTHON.fullmatch(os.path.basename(command[0])):
        return None
    for argument in command[1:]:
        if flag := _SKIPS_START_UP.match(argument):
            return f"python -{flag[1]} skips the start-up hook that tracing needs"
        if not argument.startswith("-") or argument.startswith(("-c", "-m")):
            break
    return None


def no_call_notice(path: str, facts: Collection[str], untraceable: str | None) -> str:
    """The line for such a run, from the facts in its folder and from `why_untraceable`."""
    notice = "no Claude call was seen"
    if folder.NOT_INSTALLED in facts:
        return f"{notice}: otel-claude-agent is not installed in {_python_without_us(path)}"
    if untraceable:
        return f"{notice}: {untraceable}"
    if folder.IMPORTED not in facts:
        notice += ": no request went through anthropic, claude_agent_sdk, boto3 or httpx"
    clients = sorted(
        fact.removeprefix(folder.UNCOVERED) for fact in facts if fact.startswith(folder.UNCOVERED)
    )
    if clients:
        notice += f". The program imported {', '.join(clients)}, whose requests are not traced"
    return notice


def _python_without_us(path: str) -> str:
    fact = os.path.join(path, folder.FACT + folder.NOT_INSTALLED)
    with contextlib.suppress(OSError), open(fact, errors="replace", opener=_not_following) as file:
        return file.read(_LONGEST_PATH)
    return "the program's Python"


def _not_following(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
