"""Chooses the secret that keys a prompt's fingerprints. It is never put on a span or saved with one."""

import os

KEY_VARIABLE = "OTEL_CLAUDE_FINGERPRINT_KEY"
# The Claude CLI keeps variables that begin with OTEL_ from the tools and servers that it starts.
RUN_VARIABLE = "_OTEL_CLAUDE_RUN_SECRET"
SHORTEST_CREDENTIAL = 32
"""Whoever has a span can test guesses at its secret, so a shorter credential is not used as one."""


def share_secret_with_children() -> None:
    """Give the processes that this one starts one random secret, unless an outer run has done so."""
    os.environ.setdefault(RUN_VARIABLE, _random_secret())


class FingerprintSecrets:
    """The secrets that this process has, of which `choose` picks one for each call."""

    def __init__(self) -> None:
        self._given = os.environ.get(KEY_VARIABLE, "")
        self._random = os.environ.get(RUN_VARIABLE) or _random_secret()

    def choose(self, credential: str) -> str:
        """The user's own key, else a credential that is too long to guess, else the random secret."""
        if self._given:
            return self._given
        return credential if len(credential) >= SHORTEST_CREDENTIAL else self._random


def _random_secret() -> str:
    return os.urandom(32).hex()
