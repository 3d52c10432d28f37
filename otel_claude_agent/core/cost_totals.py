"""How the costs of calls add up: for an agent that runs, for one that was killed, and in a saved run."""

from __future__ import annotations

from msgspec import Struct


class CostTotal(Struct):
    """The cost of some model calls, with a count of each kind of call that makes it inexact."""

    cost_usd: float = 0.0
    priced_calls: int = 0
    unpriced_calls: int = 0
    partial_calls: int = 0
    """They were billed for more than is known of them."""
    estimated_calls: int = 0
    """Their usage is known, but not the rates that it was billed at."""

    def add_cost(self, usd: float | None, *, has_usage: bool, is_partial: bool, is_estimated: bool) -> None:
        """Count one call. `usd` is None if it has no price."""
        if usd is not None:
            self.priced_calls += 1
            self.cost_usd += usd
        elif has_usage:
            self.unpriced_calls += 1
        self.partial_calls += is_partial
        self.estimated_calls += is_estimated


class AgentCost(CostTotal, eq=False, weakref=True):
    """The cost of an agent's calls, with those of its subagents."""

    above: AgentCost | None = None
    """That of the agent which this one works for."""

    def carry_up(self, usd: float | None, *, has_usage: bool, is_partial: bool, is_estimated: bool) -> None:
        """Count one call, here and for each agent above."""
        agent: AgentCost | None = self
        while agent:
            agent.add_cost(usd, has_usage=has_usage, is_partial=is_partial, is_estimated=is_estimated)
            agent = agent.above
