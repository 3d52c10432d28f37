"""What a fix is said to save, against what the fixed app is really billed."""

import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_claude_agent.analysis import sampling
from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.cache.rules import FIXES
from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.render import best_fix
from otel_claude_agent.testing import Reply
from tests.support import wasteful_apps as apps
from tests.support.agents import delegate, options, run_client, script_by_prompt
from tests.support.books import Books, find_fixes
from tests.support.conversations import KEY, MARK, MODEL, prose, text
from tests.support.wasteful_apps import APPS, POLICY, document, marked, user
from tests.support.world import World, bill_of

SYSTEM = [text(POLICY, MARK)]


def saving(bill):
    return sum(fix.saves_usd for fix in find_fixes(bill))


def played(app, *arguments):
    books = Books()
    app(books, *arguments)
    return books


@pytest.mark.parametrize(("app", "mistakes", "causes"), APPS, ids=[each[0].__name__ for each in APPS])
def test_the_predicted_bill_is_that_of_the_fixed_app(app, mistakes, causes):
    wasteful, fixed = bill_of(app, mistakes), bill_of(app, frozenset())
    found = find_fixes(wasteful)
    assert {cause for fix in found for cause in fix.causes} == causes <= FIXES.keys()
    predicted, real = wasteful.cost_usd - found[-1].bill_after_usd, wasteful.cost_usd - fixed.cost_usd
    print(f"{app.__name__}: ${wasteful.cost_usd:.3f} -> ${fixed.cost_usd:.3f}, {predicted / real - 1:+.1%}")
    assert predicted == pytest.approx(real, rel=0.1)
    assert find_fixes(fixed) == []


def test_each_step_of_the_list_is_what_fixing_that_far_costs():
    left = {"time", "order", "window", "document"}
    found = find_fixes(played(apps.support_bot, left).bill())
    assert [fix.causes for fix in found] == [
        ["tools_changed", "system_changed"],
        ["no_breakpoint"],
        ["messages_changed"],
    ]
    assert "sort them" in found[0].advice
    assert "before the part that changes (messages[0].content[0])" in found[1].advice
    for fix, fixed in zip(found, ({"time", "order"}, {"document"}, {"window"}), strict=True):
        left -= fixed
        assert fix.bill_after_usd == pytest.approx(played(apps.support_bot, left).bill().cost_usd, rel=0.03)
        assert fix.site == "app.py:1"


def test_a_window_that_is_cheaper_than_the_whole_history_is_left_alone():
    books, history = Books(), []
    for turn in range(150):
        history.append(user(prose(turn, 600)))
        history.append(books.ask(text(prose((turn, "reply"), 50)), system=SYSTEM, messages=history[-3:]))
    assert find_fixes(books.bill()) == []


def test_two_lines_with_two_mistakes_get_a_row_each():
    books = Books()
    for number in range(8):
        books.ask(text("Yes."), system=POLICY, messages=[user(f"Is {number} late?")], site="orders.py:10")
        books.ask(text("Fine."), messages=marked([user(prose(number, 5000))]), site="grading.py:20")
    assert [(fix.site, fix.causes) for fix in find_fixes(books.bill())] == [
        ("orders.py:10", ["no_breakpoint"]),
        ("grading.py:20", ["never_read"]),
    ]


def test_a_breakpoint_that_another_line_reads_is_kept():
    books = Books()
    for number in range(6):
        contract = document(number, 5000) | MARK
        books.ask(text("Read."), messages=[user(contract, "Read this.")], site="warm.py:1")
        for question in ("Who?", "When?"):
            books.ask(text("Yes."), messages=marked([user(contract, question)]), site="ask.py:1")
    assert find_fixes(books.bill()) == []


def test_one_call_is_no_reason_to_remove_a_breakpoint():
    books = Books()
    books.ask(text("Hello."), system=SYSTEM, messages=[user("Hi")])
    assert find_fixes(books.bill()) == []


def test_calls_sent_at_once_should_wait_for_the_first():
    books = Books()
    for number in range(8):
        books.ask(text("Yes."), system=SYSTEM, messages=[user(f"Is {number} late?")])
        books.wait(-0.99)
    [fix] = find_fixes(books.bill())
    assert (fix.causes, fix.saves_usd) == (["concurrent_write"], pytest.approx(7 * 6000 * 3.45e-6, rel=0.01))


@pytest.mark.parametrize(
    ("other", "causes"), [("claude-sonnet-4-5", [["model_changed"]]), ("claude-haiku-5-5", [])]
)
def test_a_change_of_model_is_a_fault_only_if_staying_is_cheaper(other, causes):
    books = Books()
    for who in range(3):
        apps.chat(
            books,
            who,
            6,
            lambda history, who=who: {
                "model": other if len(history) > 3 else MODEL,
                "system": prose(who, 9000),
                "messages": marked(history),
            },
        )
    assert [fix.causes for fix in find_fixes(books.bill())] == causes


def test_a_conversation_that_moves_between_credentials():
    books = Books()

    def request(history):
        books.account = KEY + ("second" if len(history) > 3 else "first")
        return {"system": prose("brief", 9000), "messages": marked(history)}

    apps.chat(books, "Ada", 4, request)
    [fix] = find_fixes(books.bill())
    assert (fix.causes, fix.saves_usd) == (["account_changed"], pytest.approx(books.verdicts[2].lost_usd))


def test_context_editing_that_clears_a_little_on_every_call():
    books, history = Books(), [user("Go.")]
    editing = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    for step in range(10):
        history += [{"role": "assistant", "content": [text(f"Page {step}.")]}, user(prose(step, 4000))]
        body = {"model": MODEL, "system": SYSTEM, "messages": marked(history), "context_management": editing}
        read = 6000 + 4000 * step if step < 4 else 6000
        books.enter(body, Usage(0, 3, read * bool(step), 6000 + 4000 * min(step + 1, 4) - read * bool(step)))
    [fix] = find_fixes(books.bill())
    assert fix.causes == ["context_edited"]
    assert fix.saves_usd == pytest.approx(6 * 12_000 * 3.75e-6 - sum(range(4, 10)) * 4000 * 0.3e-6, rel=0.05)


def test_nothing_is_promised_where_a_gateway_drops_the_breakpoints():
    books = Books()
    books.cache.minimum_tokens = 10**9
    apps.support_bot(books, {"time", "document"})
    assert find_fixes(books.bill()) == []


@settings(max_examples=20)
@given(seed=st.integers(0, 1000), kept=st.sampled_from([0.2, 0.5, 0.9]))
def test_dropped_spans_of_a_healthy_app_give_no_fix(healthy_calls, seed, kept):
    chance = random.Random(seed)
    bill = Bill([call for call in healthy_calls if chance.random() < kept])
    assert sum(part.cost_usd for part in bill.parts) == pytest.approx(bill.cost_usd)
    assert saving(bill) <= 0.05 * bill.cost_usd


@pytest.fixture(scope="module")
def healthy_calls():
    return played(apps.support_bot, set()).calls


def test_dropped_spans_do_not_hide_a_mistake():
    calls = played(apps.support_bot, {"time"}).calls
    assert find_fixes(Bill(calls[1::2]))[0].causes == ["system_changed"]


def test_no_breakpoint_is_advised_where_a_gateway_adds_them():
    books = Books()
    for number in range(20):
        body = {"model": MODEL, "system": POLICY, "messages": [user(f"Question {number}")]}
        books.enter(body, Usage(10, 10, cache_read_tokens=len(POLICY) // 4))
    assert find_fixes(books.bill()) == []


def test_a_long_run_is_sampled_and_says_so(monkeypatch):
    books = Books()
    for who in range(80):
        apps.chat(books, who, 4, lambda history: {"system": prose("brief", 1500), "messages": history})
    [whole] = find_fixes(books.bill())
    monkeypatch.setattr(sampling, "SIMULATED_CALLS", 120)
    [sampled] = find_fixes(books.bill())
    assert (sampled.advice, sampled.is_extrapolated, whole.is_extrapolated) == (whole.advice, True, False)
    assert sampled.saves_usd == pytest.approx(whole.saves_usd, rel=0.05)


def test_the_live_summary_of_a_long_run_says_what_it_rests_on(monkeypatch):
    def summary():
        line = best_fix.BestFixLine()
        for span in world.chats:
            line.add(Step("chat", "t", "s", None, span.start_time, span.end_time, dict(span.attributes)))
        return line.line()

    with World() as world:
        for number in range(40):
            world.ask(text("Yes."), system=POLICY, messages=[user(f"Is {number} late?")])
    before, after = re.search(r"of the bill\nBest fix: (\S+) → \$(\S+)", summary()).groups()
    monkeypatch.setattr(best_fix, "LIVE_CALLS", 30)
    found = re.search(r"in 30 calls · \S+ of the first 30 calls' cost\n.*: (\S+) → about \$(\S+)", summary())
    assert (found[1], float(found[2])) == (before, pytest.approx(float(after), rel=0.15))


def test_an_agent_with_subagents_side_by_side_has_nothing_to_fix():
    def agent(world):
        siblings = [delegate(f"SUB {number}") for number in range(3)]
        script_by_prompt(world.api, SUB=[Reply("Rested.", delay=0.2)], MAIN=[Reply(*siblings), "Done."])
        run_client("MAIN", "Again", settings=options(env={"ANTHROPIC_BASE_URL": world.api.url}))

    bill = bill_of(agent)
    assert "unknown" not in {part.kind for part in bill.parts}
    assert (len(bill.calls), find_fixes(bill)) == (6, [])


def test_the_gaps_of_a_sample_are_not_taken_for_pauses(monkeypatch):
    books = Books()
    for number in range(400):
        books.ask(text("Yes."), system=[text(f"Call {number}\n{POLICY}", MARK)], messages=[user("Late?")])
        books.wait(10)
    [whole] = find_fixes(books.bill())
    monkeypatch.setattr(sampling, "SIMULATED_CALLS", 100)
    [sampled] = find_fixes(books.bill())
    assert (sampled.causes, sampled.is_extrapolated) == (["system_changed"], True)
    assert sampled.saves_usd == pytest.approx(whole.saves_usd, rel=0.02)


def test_a_sample_still_finds_real_pauses(monkeypatch):
    books = Books()
    for number in range(200):
        books.ask(text("Yes."), system=SYSTEM, messages=[user(f"Is {number} late?")])
        books.wait(600)
    monkeypatch.setattr(sampling, "SIMULATED_CALLS", 100)
    assert [(fix.causes, fix.is_extrapolated) for fix in find_fixes(books.bill())] == [(["expired"], True)]


@pytest.mark.parametrize(
    ("calls_alike", "words"),
    [
        (1, "differs from call to call, as a time"),
        (3, "differs between some calls:"),
        (6, "changed during the run:"),
    ],
)
def test_the_advice_says_how_often_a_prompt_changed(calls_alike, words):
    def request(history):
        return {"system": f"Shift {len(history) // 2 // calls_alike}\n{POLICY}", "messages": marked(history)}

    apps.chat(books := Books(), "Ada", 12, request)
    assert find_fixes(books.bill())[0].advice.startswith(f"A part of system[0] {words}")
