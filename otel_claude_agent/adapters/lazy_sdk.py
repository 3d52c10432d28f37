"""The Agent SDK, imported at its first use, so that the adapters can be named without the extra."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import claude_agent_sdk as sdk
else:

    class _OnFirstUse:
        def __getattr__(self, name):
            return getattr(importlib.import_module("claude_agent_sdk"), name)

    sdk = _OnFirstUse()

__all__ = ["sdk"]
