"""The pytest plugin. Every user's pytest loads it, so it imports nothing of ours until it is used."""

from __future__ import annotations

import hashlib
import os
import re
import socket
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from otel_claude_agent.replay import Outcome
    from otel_claude_agent.replay.player import Player
    from otel_claude_agent.trace_context import TraceContext

_MARKER = "claude_tape"
_LONGEST_NAME = 100
_PLAYER: pytest.StashKey[Player] = pytest.StashKey()
_HAS_PASSED = pytest.StashKey[bool]()
_SECTION = "Claude tape"
_REAL_SOCKETS = socket.socket, socket.socket.connect, socket.getaddrinfo
"""Plugins are loaded before a suite can block sockets."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("otel-claude-agent").addoption(
        "--claude-record",
        action="store_true",
        help="Let the tests marked claude_tape call the real endpoint, and write their tapes.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{_MARKER}(path=None): answer the test's Claude calls from its tape; --claude-record writes it",
    )


@pytest.fixture
def claude_trace(request: pytest.FixtureRequest, _claude_tape: None) -> Iterator[TraceContext]:
    """The test's Claude calls, from all its threads, tasks and Python processes."""
    from otel_claude_agent.trace_context import TraceContext

    trace = TraceContext()
    with trace.whole_process(), _children_traced(on_step=trace._collector.take_from_child) as catch_up:

        def catch_up_with_replay() -> None:
            catch_up()
            player = request.node.stash.get(_PLAYER, None)
            trace._collector.gaps = player.gaps() if player else ()

        trace._collector.catch_up = catch_up_with_replay
        yield trace


@pytest.fixture(autouse=True)
def _claude_tape(request: pytest.FixtureRequest) -> Iterator[None]:
    if (marker := request.node.get_closest_marker(_MARKER)) is None:
        yield
        return
    from otel_claude_agent.core.errors import InputError

    given = marker.args[0] if marker.args else marker.kwargs.get("path")
    path = request.path.parent / (given or _tape_name(request.node))
    try:
        yield from (_record if request.config.getoption("claude_record") else _replay)(request.node, path)
        return
    except InputError as error:
        message = str(error)
    pytest.fail(message, pytrace=False)


def _record(item: pytest.Item, path: Path) -> Iterator[None]:
    from otel_claude_agent.replay.in_process import recording

    with recording(path) as tape:
        with _children_traced(on_recording=tape.take):
            yield
        outcome = tape.save(has_succeeded=item.stash.get(_HAS_PASSED, False))
    _report(item, "teardown", outcome)


def _replay(item: pytest.Item, path: Path) -> Iterator[None]:
    if not path.exists():
        pytest.fail(
            f"this test has no tape at {path}: record it with `pytest --claude-record`", pytrace=False
        )
    from otel_claude_agent.replay.in_process import replaying

    with ExitStack() as stack:
        with _let_through(port=0):
            player = stack.enter_context(replaying(path))
        stack.enter_context(_let_through(player.port))
        stack.enter_context(_children_traced(replay_url=player.url))
        item.stash[_PLAYER] = player
        yield
        del item.stash[_PLAYER]
        # A fixture may have made a call after the test had passed.
        if item.stash.get(_HAS_PASSED, False) and (outcome := player.outcome()).has_failed:
            _report(item, "teardown", outcome)


def _let_through(port: int) -> AbstractContextManager[None]:
    from otel_claude_agent.loopback.blocked_sockets import SocketFunctions, let_through

    return let_through(port, SocketFunctions(*_REAL_SOCKETS))


def _children_traced(**what_for: Any) -> AbstractContextManager[Callable[[], None]]:
    if os.name != "posix":
        return nullcontext(lambda: None)
    from otel_claude_agent.launch.children import children_traced

    return children_traced(**what_for)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A call that is not on the tape fails the test, even if the code under test swallows the error."""
    player = item.stash.get(_PLAYER, None)
    try:
        # A fixture that came after ours may have blocked sockets.
        with _let_through(player.port) if player else nullcontext():
            yield
    except BaseException:
        if player:
            item.add_report_section("call", _SECTION, "\n".join(player.outcome().lines))
        raise
    if player:
        _report(item, "call", player.outcome())
    if item.get_closest_marker(_MARKER):
        item.stash[_HAS_PASSED] = True


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """What was recorded, and what differed in tests that passed. Under xdist, only their reports get here."""
    lines = []
    for outcome, phase in (("passed", "call"), ("", "teardown")):
        for report in terminalreporter.stats.get(outcome, ()):
            text = dict(report.sections).get(f"Captured {_SECTION} {phase}", "")
            if report.when == phase and (phase == "teardown" or "\n" in text):
                lines += [f"{report.nodeid}: {line}" for line in text.splitlines()]
    if lines:
        terminalreporter.section("Claude tapes")
        terminalreporter.line("\n".join(lines))


def _report(item: pytest.Item, phase: str, outcome: Outcome) -> None:
    if outcome.has_failed:
        pytest.fail("\n".join(outcome.lines), pytrace=False)
    item.add_report_section(phase, _SECTION, "\n".join(outcome.lines))


def _tape_name(item: pytest.Item) -> str:
    """Such as `tapes/test_app/TestChat.test_reply.tape`. A name with parameters gets a hash too."""
    name = ".".join([*(node.name for node in item.listchain() if isinstance(node, pytest.Class)), item.name])
    plain = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip("-")[:_LONGEST_NAME]
    if plain != name:
        plain += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
    return f"tapes/{item.path.stem}/{plain}.tape"
