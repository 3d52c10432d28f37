"""How much `--auto-cache` may spend on cache writes: what it has saved, plus a small allowance.

Amounts are in input tokens of one model, so that they need no price.
"""

from otel_claude_agent.control.ledger import Ledger
from otel_claude_agent.pricing.rates import WRITE_FACTOR

ALLOWANCE = 0.035
"""A share of the unchanged bill. It is under the promised 4%, since a write's size is an estimate."""
EARLY_ALLOWANCE = 0.065
EARLY_CALLS = 7
PROVEN_SENDINGS = 4
"""A write costs a quarter of a call, which the usual allowance covers only after seven calls. A short chat
would be half over by then. So in a model's first calls, a prefix may be written at its fourth sending."""
_WRITE_PREMIUM = WRITE_FACTOR - 1
_SHARE_OF_A_READ_SPENT_AT_ONCE = 0.1
"""A read saves nine tenths of its tokens. A little of that pays for the same call's next turn, which a thread
has to write in order to read anything. The rest waits until the counters show it."""


class Allowance:
    """The account of one model's writes and savings, which the processes of a run share."""

    def __init__(self, ledger: Ledger, model: str) -> None:
        self._ledger = ledger
        self._name = f"cache {model!a} "

    def reserve(self, written: float, read: float, *, call_tokens: float, sendings: int) -> float | None:
        """Set aside what a write costs above plain input. Returns that, or None if it cannot be afforded.

        `written` and `read` are the tokens that the added breakpoints are expected to write and to read.
        `call_tokens` is the size of the request, and `sendings` how often the written prefix was sent.
        """
        so_far = self._ledger.amounts(self._name)
        if not so_far:
            self._ledger.add({self._name + "saved": 0})
        if so_far.get("failed reads"):
            # A read that fails is billed as a write, so after one has failed, none is counted on.
            amount = (written + read) * _WRITE_PREMIUM
        else:
            amount = max(written * _WRITE_PREMIUM - read * _SHARE_OF_A_READ_SPENT_AT_ONCE, 0)
        is_early = sendings >= PROVEN_SENDINGS and so_far.get("calls", 0) < EARLY_CALLS
        allowed = (EARLY_ALLOWANCE if is_early else ALLOWANCE) * (so_far.get("unchanged", 0) + call_tokens)
        is_affordable = not amount or self._ledger.take(self._name + "saved", amount, floor=-allowed)
        return amount if is_affordable else None

    def settle(self, *, reserved: float, unchanged: float, paid: float, has_read_failed: bool) -> None:
        """Put what a call really cost in the place of what was reserved for it."""
        self._ledger.add(
            {
                self._name + "calls": 1 if unchanged else 0,
                self._name + "failed reads": has_read_failed,
                self._name + "unchanged": unchanged,
                self._name + "saved": reserved + unchanged - paid,
            }
        )
