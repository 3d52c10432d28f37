"""What filled the bill, against a tokenizer that is not four characters a token."""

import json

import pytest

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.core.usage import Usage
from tests.support import wasteful_apps as apps
from tests.support.books import Books, find_fixes
from tests.support.conversations import MARK, MODEL, text
from tests.support.wasteful_apps import (
    POLICY,
    TOOLS,
    count_word_pieces,
    document,
    marked,
    result,
    use_tool,
    user,
)
from tests.support.world import bill_of

TABLE = result("call_2", json.dumps([{"id": row * 7919, "total": row / 7} for row in range(400)]))


def tool_loop(world, is_marked=True, stamps=False):
    history = [user(document("terms", 2000), "Check the orders.")]
    for step in range(10):
        system = [text(f"Step {step * stamps}.\n{POLICY}", MARK if is_marked else None)]
        call = (
            use_tool("orders", {}, "call_2")
            if step == 2
            else use_tool("track", {"parcel": 1}, f"call_{step}")
        )
        history.append(
            world.ask(call, system=system, tools=TOOLS, messages=marked(history) if is_marked else history)
        )
        history.append(user(TABLE if step == 2 else result(f"call_{step}", "In transit.")))


def part(bill, kind, name=None):
    [found] = [each for each in bill.parts if (each.kind, each.name) == (kind, name)]
    return found


@pytest.fixture(scope="module")
def loop():
    books = Books(count_word_pieces)
    tool_loop(books)
    return books.bill()


@pytest.mark.parametrize(
    ("is_marked", "stamps", "dollars_a_million"),
    [(True, False, 3.75 + 6 * 0.3), (False, False, 7 * 3), (True, True, 7 * 3.75)],
)
def test_a_large_tool_result(is_marked, stamps, dollars_a_million):
    bill, tokens = bill_of(tool_loop, is_marked, stamps), count_word_pieces(TABLE)
    assert tokens > 2 * len(json.dumps(TABLE)) / 4
    table = part(bill, "tool_result", "orders")
    print(f"error in tokens {table.tokens / tokens - 1:+.2%}")
    assert (table.tokens, table.calls) == (pytest.approx(tokens, rel=0.05), 7)
    assert table.cost_usd == pytest.approx(tokens * dollars_a_million / 1e6, rel=0.05)
    top = bill.costly_blocks[0]
    assert (top.part.name, top.part.calls, top.first_call.step, top.location) == (
        "orders",
        7,
        4,
        "messages[6].content[0]",
    )
    assert sum(each.cost_usd for each in bill.parts) == pytest.approx(bill.cost_usd)


def test_tools_that_are_never_called_and_calls_that_repeat(loop):
    assert {each.name for each in loop.unused_tools} == {"refund", "escalate", "stock", "coupon"}
    [repeat] = loop.repeated_calls
    assert (repeat.name, repeat.times, repeat.first_call.step) == ("track", 8, 2)
    assert (
        0 < repeat.cost_usd < part(loop, "tool_result", "track").cost_usd + part(loop, "assistant").cost_usd
    )


def test_a_tool_that_the_last_reply_may_have_called_is_not_flagged():
    assert (
        bill_of(
            lambda world: world.ask(use_tool("orders", {}, "a"), tools=TOOLS, messages=[user("Go")])
        ).unused_tools
        == []
    )


def test_the_blocks_of_one_call_and_what_is_new_in_it(loop):
    call = loop.calls[3]
    blocks = loop.blocks_of(call, call.previous)
    assert sum(block.tokens for block in blocks) == pytest.approx(call.usage.input_tokens, abs=len(blocks))
    assert [(each.location, each.breakpoint) for each in blocks if each.breakpoint] == [
        ("system[0]", "5m"),
        ("messages[6].content[0]", "5m"),
    ]
    assert [(each.kind, each.billed_as) for each in blocks if each.status != "same"] == [
        ("tool_use", "written"),
        ("tool_result", "written"),
    ]
    assert loop.change_of(call, call.previous) == (
        None,
        2,
        pytest.approx(call.usage.cache_write_tokens, abs=1),
        0,
        0,
    )
    assert (call.previous, call.opener) == (loop.calls[2], loop.calls[0])


def test_the_context_of_each_call_adds_up(loop):
    for call, context in loop.contexts(loop.calls):
        assert sum(context.values()) == pytest.approx(call.usage.input_tokens, abs=len(context))
        assert (("tool_result", "orders") in context) == (call.step > 3)


def test_conversations_are_followed_through_a_window_and_a_changing_prompt():
    books = Books()
    apps.support_bot(books, {"time", "order", "window"})
    bill = books.bill()
    assert [call.opener or call for call in bill.calls] == [bill.calls[step // 9 * 9] for step in range(54)]
    assert bill.change_of(bill.calls[8], bill.calls[8].previous).removed_blocks > 0


def test_output_thinking_searches_and_short_prompts():
    books = Books()
    books.enter(
        {"model": MODEL, "messages": [user("Hi")]}, Usage(100, 500, thinking_tokens=300, web_searches=2)
    )
    assert {each.kind: each.cost_usd for each in books.bill().parts} == pytest.approx(
        {"unknown": 100 * 3e-6, "output": 200 * 15e-6, "thinking": 300 * 15e-6, "server_tool": 0.02}
    )


def test_an_image_gets_what_the_text_leaves():
    books, image = Books(), {"type": "image", "source": {"type": "base64", "data": "A" * 400_000}}
    books.enter({"model": MODEL, "system": POLICY, "messages": [user(image)]}, Usage(6000 + 300, 1))
    assert part(books.bill(), "image").tokens == pytest.approx(300, abs=10)


def test_calls_outside_a_selection_still_describe_its_blocks():
    books = Books()
    tool_loop(books)
    alone = {each.kind for each in Bill(books.calls[5:]).parts}
    with_context = Bill(books.calls[5:], context=books.calls[:5])
    assert ("unknown" in alone, "unknown" in {each.kind for each in with_context.parts}) == (True, False)
    assert part(with_context, "tool_result", "orders").calls == 5


def test_a_long_run_read_in_batches_has_the_same_figures(monkeypatch):
    books = Books()
    apps.support_bot(books, {"time", "document"})
    tool_loop(books)

    def figures(bill):
        parts = [*bill.parts, *(each.part for each in bill.costly_blocks[:3])]
        return [(each.kind, each.name, each.calls, round(each.cost_usd, 2)) for each in parts]

    whole = books.bill()
    blocks, causes = whole.blocks_of(whole.calls[40], whole.calls[39]), find_fixes(whole)[0].causes
    monkeypatch.setattr("otel_claude_agent.analysis.rebuilding.BATCH_CALLS", 20)
    with monkeypatch.context() as few:
        few.setattr("otel_claude_agent.analysis.sampling.SIMULATED_CALLS", 1)
        few.setattr("otel_claude_agent.analysis.sampling._FEWEST_SIMULATED_CALLS", 12)
        batched = books.bill()
    assert sum(call.sent is None for call in batched.calls) > 10
    assert figures(batched) == figures(whole)
    assert [(fix.causes, fix.is_extrapolated) for fix in find_fixes(batched)[:1]] == [(causes, True)]
    assert batched.blocks_of(batched.calls[40], batched.calls[39]) == blocks


@pytest.mark.parametrize("stamps", [False, True])
@pytest.mark.parametrize("is_described_again", [False, True])
def test_a_conversation_that_pauses_for_many_batches_is_still_one(is_described_again, stamps, monkeypatch):
    books, history = Books(), [user(document("terms", 2000), "Read this.")]
    for turn in range(6):
        *earlier, last = marked(history)
        last["content"] += [text(f"It is {turn} o'clock.")] * stamps
        history += (
            books.ask(text(f"Reply {turn}."), system=POLICY, messages=[*earlier, last]),
            user(f"{turn}?"),
        )
        if turn % 2:
            for other in range(25):
                books.ask(text("Yes."), system=POLICY, messages=[user(f"{turn} {other}?")])
            if is_described_again:
                books.restart()

    def figures(bill):
        parts = [*bill.parts, bill.costly_blocks[0].part]
        rows = [(each.kind, each.calls, round(each.tokens, -1), round(each.cost_usd, 3)) for each in parts]
        return rows, [call.previous and call.previous.step for call in bill.calls]

    whole = figures(books.bill())
    assert whole[1][27] == 2
    monkeypatch.setattr("otel_claude_agent.analysis.rebuilding.BATCH_CALLS", 8)
    assert figures(books.bill()) == whole
    selected = Bill(books.calls[27:], context=books.calls[:27])
    assert "unknown" not in {each.kind for each in selected.parts}


def test_a_loop_that_spans_batches_is_counted_whole(monkeypatch):
    books, history = Books(), [user("Wait for the job.")]
    for turn in range(12):
        call = {"type": "tool_use", "id": f"call_{turn}", "name": "poll", "input": {"job": 7}}
        history += books.ask(call, system=POLICY, messages=history), user(result(call["id"], "Not yet."))
    monkeypatch.setattr("otel_claude_agent.analysis.rebuilding.BATCH_CALLS", 2)
    assert [(loop.times, loop.first_call.step) for loop in books.bill().repeated_calls] == [(11, 2)]
