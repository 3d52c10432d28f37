"""How the processes of one `otel-claude run` come to a single summary.

Each appends its share to a private file as it ends. The owner, which is the process that the user started,
reads them all and has the last word.
"""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any, NamedTuple

from otel_claude_agent.core.settings import Settings

# The Claude CLI keeps variables that begin with OTEL_ from the tools and servers that it starts.
RUN_VARIABLE = "_OTEL_CLAUDE_RUN"

Share = dict[str, Any]


class Ledger(NamedTuple):
    owner: int
    stderr: str
    """The identity of the run's stderr."""
    path: str
    """Empty where no temporary file can be made; the summary is then the owner's alone."""
    settings: Settings

    @classmethod
    def inherited(cls) -> Ledger | None:
        if not (described := os.environ.get(RUN_VARIABLE)):
            return None
        fields = json.loads(described)
        return cls(**{**fields, "settings": Settings(**fields["settings"])})

    def as_variables(self) -> dict[str, str]:
        return {RUN_VARIABLE: json.dumps({**self._asdict(), "settings": self.settings._asdict()})}

    def add(self, share: Share) -> None:
        # It is not created here, so a process that outlives the run leaves nothing behind.
        with (
            contextlib.suppress(OSError),
            open(os.open(self.path, os.O_WRONLY | os.O_APPEND), "wb", 0) as file,
        ):
            file.write(json.dumps(share).encode() + b"\n")

    def collect(self) -> list[Share]:
        shares = []
        with contextlib.suppress(OSError):
            with open(self.path, "rb") as file:
                for line in file:
                    with contextlib.suppress(ValueError):
                        shares.append(json.loads(line))
            os.unlink(self.path)
        return shares
