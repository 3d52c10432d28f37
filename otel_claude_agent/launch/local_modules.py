"""A program's own modules that have the names of the standard library's, such as its `token.py`.

Python puts the program's folder on the path only after our start-up. So for such a program we import all that
we need at start-up, and then take the standard modules of those names out of `sys.modules` again.
"""

import os
import sys
from collections.abc import Collection


def standard_names_taken() -> set[str]:
    """The names of standard modules that the program's folder has modules for."""
    if sys.flags.safe_path:
        return set()
    folder = _program_folder()
    try:
        entries = os.listdir(folder)
    except OSError:
        return set()
    taken = set()
    for entry in entries:
        name, extension = os.path.splitext(entry)
        if name not in sys.stdlib_module_names:
            continue
        if extension == ".py" or os.path.isfile(os.path.join(folder, entry, "__init__.py")):
            taken.add(name)
    return taken


def give_back(names: Collection[str], loaded_before: Collection[str]) -> None:
    """Let the program import its own modules of these names. Our modules keep the standard ones."""
    for module in list(sys.modules):
        package = module.partition(".")[0]
        if package in names and package not in loaded_before:
            del sys.modules[module]


def _program_folder() -> str:
    """What Python is about to put first on `sys.path`."""
    program = sys.argv[0]
    if program in ("", "-", "-c", "-m"):
        return os.curdir
    return program if os.path.isdir(program) else os.path.dirname(os.path.realpath(program))
