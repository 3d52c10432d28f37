"""What `ask` reads: the question, the system prompt and the modules of tools."""

import importlib
import importlib.util
import inspect
import io
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

from otel_claude_agent.core.errors import InputError

MAX_TEXT_BYTES = 32 * 2**20
"""The most that the API takes in one request."""


def read_question(argument: str) -> str:
    question = _read_text(sys.stdin.buffer, "the question") if argument == "-" else argument
    if not question.strip():
        raise InputError("the question is empty")
    return question.strip("\n")


def read_system(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return _read_text(file, path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def load_tools(name: str) -> list[Any]:
    """Those in the module's `__all__`, or else the public functions that it defines."""
    from otel_claude_agent.adapters.tools import is_sdk_tool

    try:
        module = _import(name)
        listed = [getattr(module, each) for each in getattr(module, "__all__", ())]
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot load the tools in {name}: {type(error).__name__}: {cause}") from error
    if not hasattr(module, "__all__"):
        public = (value for each, value in vars(module).items() if not each.startswith("_"))
        listed = [value for value in public if _home_of(value) == module.__name__]
    tools = {id(value): value for value in listed if inspect.isroutine(value) or is_sdk_tool(value)}
    if not tools:
        raise InputError(f"{name} has no public functions to use as tools")
    return list(tools.values())


def _home_of(value: Any) -> str | None:
    return getattr(getattr(value, "func", value), "__module__", None)


def _import(name: str) -> ModuleType:
    # At the end of the path, a file that is named like a library does not take its place.
    if not name.endswith(".py"):
        sys.path.append(os.getcwd())
        return importlib.import_module(name)
    path = Path(name).resolve()
    sys.path.append(str(path.parent))
    own_name = (
        path.stem if "." not in path.stem and path.stem not in sys.modules else f"_tools_{len(sys.modules)}"
    )
    spec: Any = importlib.util.spec_from_file_location(own_name, path)
    module = sys.modules[own_name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _read_text(file: BinaryIO, what: str) -> str:
    content = file.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise InputError(f"{what} is larger than {MAX_TEXT_BYTES >> 20} MB")
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise InputError(f"{what} is not UTF-8 text (byte {error.start})") from error
