"""What `run` tells the delivery process when it starts it."""

from __future__ import annotations

import json
from typing import NamedTuple

from otel_claude_agent.core.settings import Settings


class TapeOption(NamedTuple):
    """The value of `--record` or `--replay`."""

    path: str
    is_replayed: bool


class Orders(NamedTuple):
    """The delivery process's orders. They go through a pipe, since they may hold a password."""

    folder: str
    owner: int
    settings: Settings
    untraceable: str | None
    """Why the command cannot be traced, if that is known beforehand."""
    tape: TapeOption | None

    # Descriptors that it inherits
    bell: int
    saved_file: int | None
    """Only for a file that cannot be opened again by its name, such as /dev/stdout."""
    tape_pipe: int | None

    @property
    def descriptors(self) -> list[int]:
        return [each for each in (self.bell, self.saved_file, self.tape_pipe) if each is not None]

    def encode(self) -> bytes:
        return json.dumps({**self._asdict(), "settings": self.settings._asdict()}).encode()

    @classmethod
    def decode(cls, encoded: bytes) -> Orders:
        fields = json.loads(encoded)
        fields["settings"] = Settings(**fields["settings"])
        fields["tape"] = fields["tape"] and TapeOption(*fields["tape"])
        return cls(**fields)
