"""Which Claude release a model id names, however the platform spells it."""

import re
from typing import NamedTuple

_VERSION = r"(?P<major>\d)(?:[-.](?P<minor>\d{1,2}))?"
_SUFFIXES = r"(?:[-@](?:\d{8}|\d{4}-\d\d-\d\d|latest|default)|-v\d+(?::\d+k?)*|\[\d+[mk]\])*"
# Whole ids only: a prefix match would take claude-opus-4-10 for claude-opus-4-1.
_SPELLINGS = (
    re.compile(rf"(?:.*[./])?claude-(?P<family>[a-z]+)-{_VERSION}{_SUFFIXES}"),
    re.compile(rf"(?:.*[./])?claude-{_VERSION}-(?P<family>[a-z]+){_SUFFIXES}"),
)


class Release(NamedTuple):
    family: str
    version: tuple[int, int]


def release_of(model: str) -> Release | None:
    """None for an id that names no release, such as a gateway's alias or a preview."""
    for spelling in _SPELLINGS:
        if found := spelling.fullmatch(model.lower()):
            return Release(found["family"], (int(found["major"]), int(found["minor"] or 0)))
    return None
