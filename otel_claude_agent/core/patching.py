"""Wrap parts of other libraries, and take exactly those wrappers off again."""

import contextlib
import importlib
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

from otel_claude_agent.core.guard import guarded, warn_once

Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]
"""Called with the original, its instance or None, and the arguments."""


def lookup(module: str, path: str) -> Any:
    """The object at a dotted path in a module that is already imported, or None."""
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def imported_on_use(name: str) -> Wrapper:
    """The wrapper with this dotted name, whose code a process that makes no such call never loads."""
    wrapper: Wrapper | None = None

    def call(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal wrapper
        wrapper = wrapper or _load(name)
        return wrapper(wrapped, instance, args, kwargs) if wrapper else wrapped(*args, **kwargs)

    return call


@guarded
def _load(name: str) -> Wrapper:
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(module), function)  # type: ignore[no-any-return]


class Patches:
    """The wrappers on one library. `apply` runs once the program has imported that library."""

    def __init__(self, library: str, apply: Callable[["Patches"], None]) -> None:
        self.library = library
        self._apply = apply
        self._wanted = self._applied = self._waiting = False
        self._handles: list[tuple[str, str, Any]] = []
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
            handles, self._handles = self._handles, []
            for handle in reversed(handles):
                # Under another library's plain closure a wrapper cannot be removed; it passes calls through.
                with contextlib.suppress(Exception):
                    wrapt.unwrap_object(*handle)

    def wrap(self, module: str, path: str, wrapper: Wrapper, *, without_it: str | None = None) -> bool:
        """Wrap the target if it exists. If not, `without_it` is what a warning says is lost."""
        if lookup(module, path) is None:
            if without_it:
                warn_once(f"this version of {self.library} has no {path}, so {without_it}")
            return False
        self._handles.append((module, path, wrapt.wrap_function_wrapper(module, path, wrapper)))
        return True

    def after_import(self, module: str, apply: Callable[[], object]) -> None:
        """For a part of the library that it imports only on demand."""
        handles = self._handles

        def hook(_: ModuleType) -> None:
            if handles is self._handles:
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
