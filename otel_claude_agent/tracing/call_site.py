"""Where a call comes from: the program's own line, that line's callers, and the frameworks in between.

This runs for every span, so each file is classified once, and the walk up the stack ends soon after the
program's first frame.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

from otel_claude_agent.core.frameworks import framework_of
from otel_claude_agent.core.records import CallSite

MAX_CALLERS = 3
"""A program's own wrapper around its client is seldom more than three functions deep."""
_FRAMES_ABOVE = range(6)
"""Callers are looked for this far above the line, which leaves room for a decorator that retries."""
_REMEMBERED_FILES = 4096

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_DEMO = os.path.join(_PACKAGE, "cli", "demo_")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
# Above these lies whatever started the event loop, which has nothing to do with the call.
_EVENT_LOOPS = tuple(map(os.path.normpath, ("asyncio/events.py", "asyncio/runners.py", "trio/_core/_run.py")))


class FrameworkEntry(NamedTuple):
    """The program's call into a framework that goes on in tasks or threads of its own."""

    site: CallSite
    work: Callable[[], object]
    """A weak reference to what that call returned, such as a coroutine. The entry ends with it."""
    outer: FrameworkEntry | None


framework_entry: ContextVar[FrameworkEntry | None] = ContextVar("otel_claude_framework_entry", default=None)


def running_entry() -> FrameworkEntry | None:
    """The innermost one that has not ended."""
    entry = framework_entry.get()
    while entry is not None and entry.work() is None:
        entry = entry.outer
    return entry


class _File(NamedTuple):
    """A source file that says something of a call. It is the program's, a framework's or an event loop's."""

    own_path: str | None = None
    framework: str | None = None


_EVENT_LOOP = _File()


class _Files(dict[str, _File | None]):
    """Each file by its name. None stands for any other library's."""

    def __missing__(self, filename: str) -> _File | None:
        if len(self) >= _REMEMBERED_FILES:
            self.clear()
        file = self[filename] = _classify(filename)
        return file


_files = _Files()


def call_site(inherited: CallSite | None = None) -> CallSite | None:
    """The innermost frame in the program's own code, as opposed to ours or a library's.

    Where the stack has none, it is the line that entered the framework, or else that of `inherited`.
    """
    frameworks: tuple[str, ...] = ()
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = _files[frame.f_code.co_filename]
        if file is not None:
            if file.own_path:
                function = frame.f_code.co_qualname
                return CallSite(file.own_path, frame.f_lineno, function, _callers_of(frame), frameworks)
            if file.framework is None:
                break
            if file.framework not in frameworks:
                frameworks = (file.framework, *frameworks)
        frame = frame.f_back
    entry = running_entry()
    site = entry.site if entry else inherited
    return through(frameworks, site) if frameworks else site


def through(frameworks: tuple[str, ...], site: CallSite | None) -> CallSite:
    """The site of a call that goes from there through these further frameworks."""
    if site is None:
        return CallSite("", 0, "", (), frameworks)
    in_order = tuple(dict.fromkeys((*site.frameworks, *frameworks)))
    return CallSite(site.path, site.line, site.function, site.callers, in_order)


def _callers_of(frame: FrameType) -> tuple[str, ...]:
    callers: list[str] = []
    caller = frame.f_back
    for _ in _FRAMES_ABOVE:
        if caller is None or len(callers) == MAX_CALLERS:
            break
        file = _files[caller.f_code.co_filename]
        if file is _EVENT_LOOP:
            break
        if file is not None and file.own_path:
            callers.append(f"{file.own_path}:{caller.f_lineno}")
        caller = caller.f_back
    return tuple(callers)


def _classify(filename: str) -> _File | None:
    if filename.endswith(_EVENT_LOOPS):
        return _EVENT_LOOP
    if filename.startswith(_DEMO):
        return _File(own_path=os.path.basename(filename))
    for folder in _LIBRARY_FOLDERS:
        _, is_installed, within = filename.rpartition(os.sep + folder + os.sep)
        if is_installed:
            framework = framework_of(within.removesuffix(".py").replace(os.sep, "."))
            return _File(framework=framework) if framework else None
    is_script = os.path.dirname(filename) == os.path.dirname(sys.executable)
    if is_script or filename.startswith((_PACKAGE, _STANDARD_LIBRARY, "<")):
        return None
    return _File(own_path=_relative(filename))


def _relative(filename: str) -> str:
    """A relative path shows no home folder."""
    path = os.path.abspath(filename)
    roots = (os.path.abspath(root) + os.sep for root in (os.curdir, *sys.path))
    return next((path.removeprefix(root) for root in roots if path.startswith(root)), os.path.basename(path))
