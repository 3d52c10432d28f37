"""Gathers the calls of a run from all its processes, and saves them as a tape."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import msgspec

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.wording import counted
from otel_claude_agent.replay import Outcome
from otel_claude_agent.replay.agent_bodies import AgentBodies
from otel_claude_agent.replay.portable import Portable, masked
from otel_claude_agent.replay.recording import Json, Recording, blocks_of
from otel_claude_agent.replay.tape import is_tape, write_tape

_NOT_AUTHORISED = (401, 403)


class TapeMaker:
    """Makes the tape of one run. `bodies` is the folder to which its agents write their requests."""

    def __init__(self, path: Path, bodies: Path) -> None:
        _check_writable(path)
        self._path, self._bodies = path, bodies
        self._portable = Portable()
        self._portables: dict[Recording, Portable] = {}
        self._calls: list[Recording] = []
        self._unreadable = 0

    def take(self, encoded: bytes) -> None:
        """Keep a call that a `Recorder` sent."""
        try:
            call = msgspec.json.decode(encoded, type=Recording)
            self._set_request(call, call.request)
        except (ValueError, RecursionError):
            self._unreadable += 1
        else:
            self._calls.append(call)

    def save(self, *, has_succeeded: bool) -> Outcome:
        """Write the tape. One that may lack calls, as after a failed run, never replaces an earlier one."""
        calls, path, lines = self._complete_calls(), self._path, []
        if self._unreadable:
            lines.append(f"left off the tape: {counted(self._unreadable, 'call')} that could not be read")
        if not calls and (path.exists() or not has_succeeded):
            return Outcome([*lines, f"no Claude call was recorded, so {path} was not written"], has_succeeded)
        # A program may swallow the error for a wrong key.
        has_succeeded &= not all(call.error and call.error.status in _NOT_AUTHORISED for call in calls)
        if path.exists() and (self._unreadable or not has_succeeded):
            path = path.with_name(f"{path.name}.new")
            lines.append(
                f"the {'recording' if has_succeeded else 'run'} failed, so {self._path} is as it was"
            )
        with_secrets = sum(self._finish(call) for call in calls)
        _count_from_zero(calls)
        try:
            write_tape(path, calls)
        except OSError as error:
            return Outcome([f"cannot write the tape {path}: {error.strerror}"], has_failed=True)
        lines += _summary(path, calls, with_secrets)
        return Outcome(lines, has_failed=bool(self._unreadable))

    def _complete_calls(self) -> list[Recording]:
        """The calls in order, with those of agents filled in from the bodies that the CLI saved."""
        bodies = AgentBodies(self._bodies)
        heard = [call for call in self._calls if call.answer and call.by_agent]
        calls = self._calls + self._merge_saved_calls(bodies, heard)
        account = next((call.account for call in heard if call.account), "")
        for call in calls:
            if call.by_agent:
                call.account = call.account or account
                if not call.request:
                    self._set_request(call, bodies.unanswered_request(call))
        self._unreadable += sum(not call.request and _reached_the_api(call) for call in calls)
        return sorted((call for call in calls if call.request), key=lambda call: call.started_ms)

    def _merge_saved_calls(self, bodies: AgentBodies, heard: list[Recording]) -> list[Recording]:
        """Fill in the calls that the tracing heard. Returns those that only the CLI saved."""
        pairs = list(bodies.paired_with(heard))
        only_heard = len(heard) - sum(call is not None for _, call in pairs)
        self._unreadable += max(bodies.overwritten_answers - only_heard, 0)
        unheard = []
        for saved, call in pairs:
            if call is None:
                self._set_request(saved, saved.request)
                unheard.append(saved)
                continue
            if not call.request:
                self._set_request(call, saved.request)
            if call.answer and not call.answer.get("stop_reason") and not call.error:
                # With no transcript, the tracing never learns how a subagent's call ended.
                call.answer, call.usage = saved.answer, saved.usage
        return unheard

    def _set_request(self, call: Recording, request: Json) -> None:
        portable = self._portables[call] = self._portable.for_request(request)
        call.request = portable.request(request)

    def _finish(self, call: Recording) -> bool:
        """Mask the call's answer and error. Returns whether the answer held a secret."""
        if call.error:
            call.error.message = self._portables[call].value(call.error.message)
        if call.answer is None:
            return False
        answer = {name: value for name, value in call.answer.items() if value is not None}
        answer["content"] = blocks_of(answer["content"])
        safe = masked(answer)
        call.answer = self._portables[call].without_folders(safe)
        return bool(safe != answer)


def _summary(path: Path, calls: list[Recording], with_secrets: int) -> list[str]:
    caution = ". It holds their prompts and answers, with secrets masked: read it before you commit it"
    lines = [f"recorded {counted(len(calls), 'call')} in {path}{caution if calls else ''}"]
    failed = sum(call.answer is None for call in calls)
    if failed:
        lines.append(f"{counted(failed, 'call')} got no answer, and will fail again in a replay")
    if with_secrets:
        lines.append(f"{counted(with_secrets, 'answer')} held a secret, and a replay gives *** in its place")
    return lines


def _reached_the_api(call: Recording) -> bool:
    """Whether it was sent. An agent announces a call, and may then compact or stop instead."""
    return bool(call.usage or (call.error and call.error.status))


def _count_from_zero(calls: list[Recording]) -> None:
    """Count times from the first call and number the accounts, so that a tape tells neither."""
    accounts = {"": ""}
    start_ms = calls[0].started_ms if calls else 0
    for call in calls:
        call.started_ms -= start_ms
        call.answered_ms = max(call.answered_ms - start_ms, call.started_ms)
        call.ended_ms = max(call.ended_ms - start_ms, call.answered_ms)
        call.account = accounts.setdefault(call.account, str(len(accounts)))


def _check_writable(path: Path) -> None:
    """Refuse a path that cannot take the tape, before the calls are paid for."""
    with contextlib.suppress(FileNotFoundError):
        try:
            if not (path.is_file() and is_tape(path)) and path.stat():
                raise InputError(f"{path} is not a tape, so it will not be replaced by one")
        except (PermissionError, NotADirectoryError) as error:
            raise InputError(f"cannot write the tape {path}: {error.strerror}") from None
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write the tape {path}: no permission for {folder}")
