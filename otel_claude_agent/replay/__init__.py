"""Tapes: record a run's calls once, and answer a later run from them.

To record, `recorder` hears each call, `tape_maker` gathers them, and `tape` writes the file.

To replay, `redirect` sends the program's calls to the `player`. That reduces each request to an `outline`,
finds its recording (`matching`) and what has changed (`differences`), works out the usage (`billing`), and
sends the response (`answers`).
"""

from typing import NamedTuple


class Outcome(NamedTuple):
    """What a recording or a replay has to say at its end."""

    lines: list[str]
    has_failed: bool = False
