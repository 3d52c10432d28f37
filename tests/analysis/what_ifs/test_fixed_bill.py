"""The bill after the fixes, call by call, and prompts with smaller blocks, on apps with every kind of fix."""

import random
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.analysis.fixes import search_fixes
from otel_claude_agent.analysis.what_ifs.fixed_bill import FixedBill
from otel_claude_agent.analysis.what_ifs.resizing import Prompts
from tests.support import wasteful_apps
from tests.support.books import Books

MISTAKES = ("time", "order", "window", "document")


@cache
def calls_of(mistakes):
    books = Books()
    wasteful_apps.support_bot(books, mistakes)
    return books.calls


@settings(max_examples=12)
@given(st.frozensets(st.sampled_from(MISTAKES)), st.integers(0, 999), st.sampled_from([0, 0.2]))
def test_the_calls_add_up_and_smaller_blocks_save_no_more_than_the_bill(mistakes, seed, share_lost):
    draw = random.Random(seed)
    before = Bill(call for call in calls_of(mistakes) if draw.random() >= share_lost)
    bill = FixedBill(before, search_fixes(before))
    assert sum(map(bill.cost_of, before.calls)) == pytest.approx(bill.cost_usd, rel=0.02)

    prompts = Prompts(bill.groups)
    assert prompts.saving_if_resized({block: block.tokens for block in prompts.sends}).usd == 0
    blocks = [block for block in prompts.sends if block.kind in ("user", "assistant", "tool_result")]
    saving = prompts.saving_if_resized({block: block.tokens * draw.random() for block in blocks})
    assert 0 < saving.usd < bill.cost_usd
