"""Which Claude release a model id names, however the platform spells it."""

import re
from typing import NamedTuple

_PLATFORM = r"(?:.*[^a-z0-9])?"
_VERSION = r"(?P<major>\d)(?:[-.](?P<minor>\d{1,2}))?"
# Only those that leave the price as it is: not `-fast`, `:batch` or `:free`.
_SUFFIXES = (
    r"(?:[-@](?:\d{8}|\d{4}-\d\d-\d\d|latest|default)|-v\d+(?::\d+k?)*|\[\d+[mk]\]"
    r"|[-:](?:thinking|beta|nitro|floor)|/(?:anthropic|bedrock|vertex))*"
)
# Whole ids only: a prefix match would take claude-opus-4-10 for claude-opus-4-1.
_SPELLINGS = (
    rf"{_PLATFORM}claude-(?P<family>[a-z]+)-{_VERSION}{_SUFFIXES}",
    rf"{_PLATFORM}claude-{_VERSION}-(?P<family>[a-z]+){_SUFFIXES}",
)


class Release(NamedTuple):
    """A Claude model by its family and version, such as Sonnet 4.6."""

    family: str
    version: tuple[int, int]

    @property
    def model_id(self) -> str:
        """As Anthropic spells those of today, such as `claude-opus-5` or `claude-haiku-4-5`."""
        major, minor = self.version
        return f"claude-{self.family}-{major}" + (f"-{minor}" if minor else "")


def release_of(model: str) -> Release | None:
    """None for an id that names no release, such as a gateway's alias or a preview."""
    name = model.lower().replace("_", "-").replace(" ", "-")
    for spelling in _SPELLINGS:
        if found := re.fullmatch(spelling, name):
            return Release(found["family"], (int(found["major"]), int(found["minor"] or 0)))
    return None
