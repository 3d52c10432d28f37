"""How the processes of one `otel-claude run` come to a single summary.

Each appends its share to a private file as it ends. The owner, which is the process that the user started,
reads them all and has the last word.
"""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any, NamedTuple

RUN_VARIABLE = "OTEL_CLAUDE_RUN"
LEDGER_VARIABLE = "OTEL_CLAUDE_RUN_LEDGER"

Share = dict[str, Any]


class Ledger(NamedTuple):
    owner: int
    stderr: str
    """The identity of the run's stderr."""
    path: str
    """Empty where no temporary file can be made; the summary is then the owner's alone."""

    @classmethod
    def inherited(cls) -> Ledger | None:
        owner, _, stderr = os.environ.get(RUN_VARIABLE, "").partition(" ")
        return cls(int(owner), stderr, os.environ.get(LEDGER_VARIABLE, "")) if owner.isdecimal() else None

    def as_variables(self) -> dict[str, str]:
        return {RUN_VARIABLE: f"{self.owner} {self.stderr}", LEDGER_VARIABLE: self.path}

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
