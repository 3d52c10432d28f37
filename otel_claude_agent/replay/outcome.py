"""What a recording or a replay has to say at its end."""

from typing import NamedTuple


class Outcome(NamedTuple):
    lines: list[str]
    has_failed: bool = False
