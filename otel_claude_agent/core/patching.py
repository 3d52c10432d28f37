"""Wrap parts of other libraries, and take exactly those wrappers off again."""

import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, cast

import wrapt

from otel_claude_agent.core.guard import guarded, warn_once

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
CallArguments = tuple[Arguments, Keywords]
Wrapper = Callable[[Any, Any, Arguments, Keywords], Any]
"""Called with the original, its instance or None, and the arguments."""


def lookup(module: str, path: str) -> Any:
    """The object at a dotted path in a module that is already imported, or None."""
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


class _Patch:
    """One wrapper on one target."""

    def __init__(self, module: str, path: str, wrapper: Wrapper) -> None:
        self._owner, self._name, self._original = wrapt.resolve_path(module, path)
        self._was_inherited = self._name not in vars(self._owner)
        # wrapt asks on every call whether it is enabled. The truth of a list takes no Python code.
        self._switch = ["on"]
        self._proxy: Any = wrapt.FunctionWrapper(self._original, wrapper, cast(bool, self._switch))
        setattr(self._owner, self._name, self._proxy)

    def remove(self) -> None:
        """Take the wrapper off. Under another library's wrapper it has to stay, switched off."""
        self._switch.clear()
        if vars(self._owner).get(self._name) is not self._proxy:
            return
        if self._was_inherited:
            delattr(self._owner, self._name)
        else:
            setattr(self._owner, self._name, self._original)


class Patches:
    """The wrappers on one library. `apply` runs once the program has imported that library."""

    def __init__(self, library: str, apply: Callable[["Patches"], None]) -> None:
        self.library = library
        self._apply = apply
        self._wanted = self._applied = self._waiting = False
        self._patches: list[_Patch] = []
        self._lock = threading.RLock()

    def install(self) -> None:
        """Cheap when already done, and imports nothing."""
        if self._applied:
            return
        with self._lock:
            self._wanted = True
            if not self._waiting and not self._applied:
                self._waiting = True
                wrapt.register_post_import_hook(self._on_import, self.library)

    def remove(self) -> None:
        with self._lock:
            self._wanted = self._applied = False
            patches, self._patches = self._patches, []
            for patch in reversed(patches):
                patch.remove()

    def wrap(self, module: str, path: str, wrapper: Wrapper, *, without_it: str | None = None) -> bool:
        """Wrap the target if it exists. If not, `without_it` is what a warning says is lost."""
        if lookup(module, path) is None:
            if without_it:
                warn_once(f"this version of {self.library} has no {path}, so {without_it}")
            return False
        self._patches.append(_Patch(module, path, wrapper))
        return True

    def after_import(self, module: str, apply: Callable[[], object]) -> None:
        """Run `apply` once that module is imported, which the library may do only on demand."""
        patches = self._patches

        def hook(_: ModuleType) -> None:
            if patches is self._patches:
                apply()

        wrapt.register_post_import_hook(guarded(hook), module)

    @guarded
    def _on_import(self, module: ModuleType) -> None:
        with self._lock:
            try:
                if self._wanted and not self._applied:
                    self._apply(self)
            finally:
                self._applied, self._waiting = self._wanted, False
