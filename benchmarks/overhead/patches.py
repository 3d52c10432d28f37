"""Swaps a subject's patches out of the SDK and back in.

Its own `uninstrument()` would not do: that may drop the caches of a subject in steady state.
"""

import sys
from collections.abc import Callable

_ABSENT = object()


def _sdk_attributes() -> dict[tuple[object, str], object]:
    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == "anthropic"]
    classes = [
        value
        for module in modules
        for value in vars(module).values()
        if issubclass(type(value), type) and value.__module__ == module.__name__
    ]
    return {(owner, name): value for owner in (*modules, *classes) for name, value in vars(owner).items()}


class Patches:
    def __init__(self, instrument: Callable[[], None]) -> None:
        before = _sdk_attributes()
        owners = {owner for owner, _ in before}
        instrument()
        self._changes = [
            (owner, name, before.get((owner, name), _ABSENT), patched)
            for (owner, name), patched in _sdk_attributes().items()
            if owner in owners
            and patched is not before.get((owner, name), _ABSENT)
            and (callable(patched) or hasattr(patched, "__get__"))
        ]
        self._applied = True

    def switch(self, *, on: bool) -> None:
        if on == self._applied:
            return
        self._applied = on
        for owner, name, original, patched in self._changes:
            value = patched if on else original
            if value is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, value)
