"""On random traffic through the scripted cache, each call's verdict and the report's fixes agree."""

import random

import pytest

from otel_claude_agent.cache.judge import CacheJudge
from otel_claude_agent.core.verdicts import Cause, Outcome
from tests.support.books import Books, find_fixes
from tests.support.conversations import MARK, Worker, prose, text, tool

MISTAKES = {
    "time": Cause.SYSTEM_CHANGED,
    "tool order": Cause.TOOLS_CHANGED,
    "note": Cause.MESSAGES_CHANGED,
    "window": Cause.MESSAGES_CHANGED,
    "tool choice": Cause.PARAMETERS_CHANGED,
    "model": Cause.MODEL_CHANGED,
    "pause": Cause.EXPIRED,
    "unmarked history": Cause.NO_BREAKPOINT,
    "nothing marked": Cause.NO_BREAKPOINT,
}
SEEDS = 4
ONLY_IN_FIXES = {Cause.NEVER_READ, Cause.LIFETIME_TOO_LONG}


def request(history, mistakes, number, system_tokens):
    """What an app with these mistakes sends for a history."""
    turn = len(history) // 2
    messages = [
        {"role": ("user", "assistant")[index % 2], "content": [text(words)]}
        for index, words in enumerate(history)
    ]
    if "window" in mistakes:
        messages = messages[-5:]
    if "note" in mistakes:
        messages[-1]["content"].append(text(f"It is now minute {number}."))
    if not mistakes & {"unmarked history", "nothing marked"}:
        messages[-1]["content"][-1] |= MARK
    now = f"Minute {number:04}. " * ("time" in mistakes)
    tools = [tool("search", 200), tool("order", 200)]
    fields = {
        "system": [text(now + prose("rules", system_tokens), None if "nothing marked" in mistakes else MARK)],
        "tools": tools[::-1] if "tool order" in mistakes and turn % 2 else tools,
    }
    if "tool choice" in mistakes and turn % 2:
        fields["tool_choice"] = {"type": "any"}
    if "model" in mistakes and turn % 2:
        fields["model"] = "claude-sonnet-4-5"
    return messages, fields


def traffic(seed, mistakes):
    """A few users take turns at random, and each call goes to any of the workers of one run."""
    chance, books, judge = random.Random(seed), Books(), CacheJudge()
    workers = [Worker(judge) for _ in range(chance.randint(1, 3))]
    system_tokens, size = chance.choice([1200, 3000]), chance.choice([100, 400, 1200])
    histories = [[] for _ in range(chance.randint(1, 3))]
    for number in range(7 * len(histories)):
        history = chance.choice(histories)
        history.append(prose((seed, number, "question"), chance.randint(size // 2, size)))
        messages, fields = request(history, mistakes, number, system_tokens)
        history.append(prose((seed, number, "reply"), chance.randint(size // 2, size)))
        books.worker = chance.choice(workers)
        books.send(messages, [text(history[-1])], **fields)
        books.wait(400 if "pause" in mistakes else chance.randint(0, 5))
    return books


def fixes_of(books):
    return [fix for fix in find_fixes(books.bill()) if not ONLY_IN_FIXES.issuperset(fix.causes)]


@pytest.mark.parametrize("seed", range(8))
def test_a_healthy_app_has_no_miss_and_no_fix(seed):
    books = traffic(seed, set())
    assert {verdict.cause for verdict in books.verdicts} == {None}
    assert find_fixes(books.bill()) == []


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("mistake", MISTAKES)
def test_one_mistake_has_the_same_cause_in_both_and_its_saving_shows_as_lost(mistake, seed):
    books = traffic(seed, {mistake})
    fixes, cause = fixes_of(books), MISTAKES[mistake]
    assert {verdict.cause for verdict in books.verdicts} == {None, cause}
    # Keeping a note in the history and marking the block before it are two ways to fix one mistake.
    remedies = {cause, Cause.NO_BREAKPOINT} if mistake == "note" else {cause}
    assert not fixes or any(remedies.intersection(fix.causes) for fix in fixes)
    # A fix may spare a write as well, which no verdict can call lost.
    lost = sum(verdict.lost_usd or 0 for verdict in books.verdicts)
    assert lost >= 0.7 * sum(fix.saves_usd for fix in fixes)


@pytest.mark.parametrize("seed", range(12 * SEEDS))
def test_a_call_that_a_fix_would_make_cheaper_is_no_hit(seed):
    mistakes = set(random.Random(seed).sample(sorted(MISTAKES), 2))
    wasteful, fixed = traffic(seed, mistakes), traffic(seed, set())
    for verdict, call, fixed_call in zip(wasteful.verdicts, wasteful.calls, fixed.calls, strict=True):
        assert verdict.cause is not Cause.UNKNOWN
        if verdict.outcome is Outcome.HIT:
            assert call.cost_usd <= fixed_call.cost_usd * 1.05
