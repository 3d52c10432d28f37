"""Record or replay for the length of a block, with no delivery process. The pytest plugin does so."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from otel_claude_agent.instrumentor import nested_options, open_tracing
from otel_claude_agent.replay import Outcome, agent_bodies, redirect
from otel_claude_agent.replay.player import Player
from otel_claude_agent.replay.recorder import Recorder
from otel_claude_agent.replay.tape_maker import TapeMaker
from otel_claude_agent.tracing.operations import abandon_open_operations


class OpenTape(NamedTuple):
    """A tape that is being recorded."""

    take: Callable[[bytes], None]
    """`TapeMaker.take`, for the calls of other processes."""
    save: Callable[..., Outcome]
    """`TapeMaker.save`, to be called before the block ends."""


@contextlib.contextmanager
def recording(path: Path) -> Iterator[OpenTape]:
    """Record the calls that this process makes in the block. Only `save` writes the file."""
    with tempfile.TemporaryDirectory(prefix="otel-claude-") as bodies:
        maker = TapeMaker(path, Path(bodies))
        recorder, options = Recorder(maker.take), nested_options()

        def save(*, has_succeeded: bool) -> Outcome:
            # Such as a stream that was never closed.
            abandon_open_operations(lambda consumer: consumer is recorder)
            return maker.save(has_succeeded=has_succeeded)

        with (
            variables_set(agent_bodies.environment_for(bodies)),
            open_tracing(dataclasses.replace(options, consumers=(*options.consumers, recorder))),
        ):
            yield OpenTape(maker.take, save)


@contextlib.contextmanager
def replaying(path: Path) -> Iterator[Player]:
    """Answer the calls that this process makes in the block from a tape."""
    with (
        contextlib.closing(Player(path)) as player,
        variables_set(redirect.environment_for(player.url)),
        contextlib.closing(redirect.Redirection(player.url)),
    ):
        yield player


@contextlib.contextmanager
def variables_set(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the length of the block."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
