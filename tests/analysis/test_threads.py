"""The report says the same of the SDK's tool runner whether or not the server holds its conversation."""

import inspect

import anthropic
import pytest

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.testing import Reply, tool_use
from tests.support.books import find_fixes
from tests.support.conversations import MARK, MODEL, prose, text
from tests.support.world import World

pytestmark = pytest.mark.skipif(
    "thread" not in inspect.signature(anthropic.resources.beta.Messages.create).parameters,
    reason="this SDK has no threads",
)


def bill_of_runner(**options):
    @anthropic.beta_tool
    def look_up(order: str) -> str:
        """Look up an order."""
        return prose(order, 400)

    @anthropic.beta_tool
    def refund(order: str) -> str:
        """Refund an order."""
        return "Done."

    with World() as world:
        for turn, order in enumerate("AAAABC"):
            world.api.script(Reply(text(prose(turn, 60)), tool_use("look_up", {"order": order})))
        world.api.script("It has shipped.")
        world.client.beta.messages.tool_runner(
            model=MODEL,
            max_tokens=100,
            system=prose("rules", 2000),
            tools=[look_up, refund],
            messages=[{"role": "user", "content": "Where is it?"}],
            **options,
        ).until_done()
        assert any(request.body.get("thread") for request in world.api.requests) == ("thread" not in options)
        return Bill(world.calls()), [span.attributes.get("claude_agent.cache.cause") for span in world.chats]


def findings(bill):
    return (
        [part.name for part in bill.unused_tools],
        [(loop.name, loop.times) for loop in bill.repeated_calls],
        [(fix.causes, fix.advice) for fix in find_fixes(bill)],
        [call.previous and call.previous.step for call in bill.calls],
    )


def costs(bill):
    parts = {(part.kind, part.name): part.cost_usd for part in bill.parts}
    return parts | {"saved": sum(fix.saves_usd for fix in find_fixes(bill))}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("caching", [{}, MARK], ids=["unmarked", "automatic"])
def test_the_same_findings_parts_and_verdicts(stream, caching):
    held, held_causes = bill_of_runner(stream=stream, **caching)
    sent, sent_causes = bill_of_runner(stream=stream, thread=False, **caching)
    assert findings(held) == findings(sent)
    assert findings(held)[:2] == (["refund"], [("look_up", 4)])
    assert costs(held) == pytest.approx(costs(sent), rel=0.1)
    assert held_causes == sent_causes
