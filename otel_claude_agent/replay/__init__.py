"""Tapes: record a run's calls once, and answer a later run from them.

To record, `recorder` hears each call, `tape_maker` gathers them, and `tape` writes the file.

To replay, `redirect` sends the program's calls to the `player`. That reduces each request to an `outline`,
finds its recording (`matching`) and what has changed (`differences`), works out the usage (`billing`) and
what it cannot know (`blind_spots`), and sends the response (`answers`). The `log` says how it went.

Two runs of one program differ in what is `incidental`, in `timestamps`, in `tool_ids` and in `timing`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from otel_claude_agent.spans.gaps import Gap


class Outcome(NamedTuple):
    """What a recording or a replay has to say at its end."""

    lines: list[str]
    has_failed: bool = False
    gaps: Sequence[Gap] = ()
    """Why the totals of a replay cannot be judged."""
