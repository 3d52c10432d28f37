"""Wrap parts of other libraries, and take exactly those wrappers off again."""

import contextlib
import functools
import importlib
import inspect
import sys
import threading
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import wrapt

from otel_claude_agent.core.guard import guarded, record_fault, warn_once

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Wrapper = Callable[[Any, Any, Arguments, Keywords], Any]
"""Called with the original, its instance or None, and the arguments."""


def lookup(module: str, path: str) -> Any:
    """The object at a dotted path in a module that is already imported, or None."""
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def unpatched(owner: type, name: str) -> FunctionType | None:
    """A method as its class defined it, or None if something has taken its place."""
    method = vars(owner).get(name)
    is_own = type(method) is FunctionType and method.__code__.co_qualname == f"{owner.__qualname__}.{name}"
    return method if is_own else None


def _pass_through(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    return wrapped(*args, **kwargs)


class _Patch:
    """One wrapper on one target. One that is given by its dotted name is imported when it is first called."""

    __slots__ = ("_handle", "_target", "_wrapper")

    def __init__(self, module: str, path: str, wrapper: Wrapper | str) -> None:
        self._target = module, path
        self._wrapper = functools.partial(self._load, wrapper) if isinstance(wrapper, str) else wrapper
        owner, name, original = wrapt.resolve_path(module, path)
        self._handle: Any
        if type(original) is FunctionType:
            self._handle = wrapt.wrap_object(module, path, self._shim, (name, isinstance(owner, type)))  # type: ignore[arg-type]
        else:
            self._handle = wrapt.wrap_function_wrapper(module, path, self._call)

    def remove(self) -> None:
        # Under another library's plain closure it cannot be taken off.
        self._wrapper = _pass_through
        with contextlib.suppress(Exception):
            wrapt.unwrap_object(*self._target, self._handle)

    def _call(self, wrapped: Any, instance: Any, args: Arguments, kwargs: Keywords) -> Any:
        return self._wrapper(wrapped, instance, args, kwargs)

    def _shim(self, original: FunctionType, name: str, is_method: bool) -> Any:
        """Half the cost of wrapt's proxy."""

        def function(*args: Any, **kwargs: Any) -> Any:
            return self._wrapper(original, None, args, kwargs)

        def method(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
            return self._wrapper(MethodType(original, instance), instance, args, kwargs)

        async def async_method(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
            return await self._wrapper(MethodType(original, instance), instance, args, kwargs)

        # Other libraries ask `inspect` whether a public method is async. A private one can spare the frame.
        is_public = name == "__call__" or not name.startswith("_")
        stays_async = is_public and inspect.iscoroutinefunction(original)
        shim: Callable[..., Any] = (async_method if stays_async else method) if is_method else function
        return functools.wraps(original)(shim)

    def _load(self, name: str, *call: Any) -> Any:
        module, _, function = name.rpartition(".")
        try:
            self._wrapper = getattr(importlib.import_module(module), function)
        except Exception:
            record_fault()
            self._wrapper = _pass_through
        return self._wrapper(*call)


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

    def wrap(self, module: str, path: str, wrapper: Wrapper | str, *, without_it: str | None = None) -> bool:
        """Wrap the target if it exists. If not, `without_it` is what a warning says is lost."""
        if lookup(module, path) is None:
            if without_it:
                warn_once(f"this version of {self.library} has no {path}, so {without_it}")
            return False
        self._patches.append(_Patch(module, path, wrapper))
        return True

    def after_import(self, module: str, apply: Callable[[], object]) -> None:
        """For a part of the library that it imports only on demand."""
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
