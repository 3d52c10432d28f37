"""The Agent SDK, imported at its first use, so that the adapters can be named without the extra."""

from typing import TYPE_CHECKING

import wrapt

if TYPE_CHECKING:
    import claude_agent_sdk as sdk
else:
    sdk = wrapt.lazy_import("claude_agent_sdk")

__all__ = ["sdk"]
