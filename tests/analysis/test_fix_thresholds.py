"""Each threshold of the search for fixes, with a run just below it and one just above."""

import pytest

from otel_claude_agent.analysis.auto_cache_estimate import estimate_auto_cache
from otel_claude_agent.analysis.call_groups import groups_of
from otel_claude_agent.analysis.fixes import search_fixes
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.spans import names
from tests.support import wasteful_apps as apps
from tests.support.books import Books, find_fixes
from tests.support.conversations import MARK, MODEL, prose, text
from tests.support.wasteful_apps import POLICY, marked, user

YES = text("Yes.")
OUTPUT_USD = 15e-6


def fill_bill(books, whole_usd, site="essay.py:1"):
    """One long answer that brings the bill to this much."""
    missing_usd = whole_usd - sum(call.cost_usd for call in books.calls)
    body = {"model": MODEL, "messages": [user(prose("essay", 300))]}
    books.enter(body, Usage(300, round(missing_usd / OUTPUT_USD)), site=site)
    return books.bill()


def questions(books, count=12, tokens=10, system=POLICY):
    for number in range(count):
        books.ask(YES, system=system, messages=[user(prose(number, tokens))])
    return books


@pytest.mark.parametrize(("share", "is_found"), [(0.0045, False), (0.0055, True)])
def test_a_line_has_to_cost_half_a_percent_of_the_bill(share, is_found):
    books = questions(Books())
    assert bool(find_fixes(fill_bill(books, books.bill().cost_usd / share))) == is_found


@pytest.mark.parametrize(("share", "is_found"), [(0.0009, False), (0.0011, True)])
def test_a_fix_has_to_save_a_thousandth_of_the_bill(share, is_found):
    books = questions(Books(), tokens=60_000, count=4)
    [fix] = find_fixes(books.bill())
    assert bool(find_fixes(fill_bill(books, fix.saves_usd / share))) == is_found


@pytest.mark.parametrize(("share", "is_found"), [(0.027, False), (0.033, True)])
def test_a_lines_fixes_have_to_save_three_percent_of_its_cost(share, is_found):
    books = questions(Books())
    [fix] = find_fixes(books.bill())
    assert bool(find_fixes(fill_bill(books, fix.saves_usd / share, site="app.py:1"))) == is_found


@pytest.mark.parametrize(("share", "is_marked"), [(0.008, False), (0.0125, True)])
def test_one_more_breakpoint_has_to_save_one_percent(share, is_marked):
    books = Books()
    for who in ("Ada", "Bo"):
        apps.chat(books, who, 8, lambda history: {"system": POLICY, "messages": history})
    [fix] = find_fixes(books.bill())
    written_once_less_usd = 6000 * (3.75 - 0.3) * 1e-6
    [fix] = find_fixes(fill_bill(books, fix.saves_usd + written_once_less_usd / share, site="app.py:1"))
    assert ("system=" in fix.code) == is_marked


@pytest.mark.parametrize(("size_bytes", "groups"), [(1900, 2), (2100, 1)])
def test_lines_that_share_an_opening_of_2000_bytes_are_one_group(size_bytes, groups):
    books = Books()
    for site in ("a.py:1", "b.py:1"):
        books.ask(YES, system=POLICY[:size_bytes], messages=[user(prose(site, 400))], site=site)
    assert len(groups_of(books.bill())) == groups


@pytest.mark.parametrize(("size_bytes", "is_moved"), [(900, True), (1100, False)])
def test_a_varying_block_of_under_1000_bytes_is_taken_for_a_note_that_can_move(size_bytes, is_moved):
    books = Books()
    for number in range(8):
        system = [text(prose(number, 400)[:size_bytes]), text(POLICY, MARK)]
        books.ask(YES, system=system, messages=[user("Late?")])
    assert any("system_changed" in fix.causes for fix in find_fixes(books.bill())) == is_moved


@pytest.mark.parametrize(("opening_tokens", "is_advised"), [(165_000, True), (181_000, False)])
def test_no_history_is_let_grow_past_180000_tokens(opening_tokens, is_advised):
    books, history = Books(), [user(prose("opening", opening_tokens))]
    for turn in range(6):
        note = user(prose((turn, "note"), 20))
        history += [
            books.ask(text(f"Done {turn}."), messages=marked([note, *history])),
            user(f"Next {turn}."),
        ]
    assert any("Only append" in fix.title for fix in find_fixes(books.bill())) == is_advised


@pytest.mark.parametrize(("question_tokens", "is_switch"), [(1600, True), (2300, False)])
def test_a_switch_has_to_get_nine_tenths_of_the_saving(question_tokens, is_switch):
    books = Books()
    books.attributes = {names.FRAMEWORKS: ("langchain.agents", "langchain", "langchain_anthropic")}
    [fix] = find_fixes(questions(books, tokens=question_tokens).bill())
    assert fix.title.startswith("Turn on") == is_switch


@pytest.mark.parametrize(("document_tokens", "is_first"), [(7500, True), (10_500, False)])
def test_a_switch_goes_before_a_harder_change_that_saves_up_to_twice_as_much(document_tokens, is_first):
    books = Books()
    for number in range(15):
        question = f"{prose(('contract', number // 5), document_tokens)}\n{prose(number, 40)}"
        books.ask(YES, system=POLICY, messages=[user(question)])
    first, _ = find_fixes(books.bill())
    assert first.title.startswith("Turn on") == is_first


@pytest.mark.parametrize(("steady_tokens", "rows"), [(1100, 1), (1800, 2)])
def test_a_change_that_alone_gets_under_a_tenth_of_its_saving_comes_with_the_other(steady_tokens, rows):
    """Sorting the tools alone lets only the tools be read, since the system prompt varies too."""
    books = Books()
    tools = [apps.tool(name, steady_tokens // 2) for name in ("orders", "track")]
    for number in range(20):
        first, last = tools[:: 1 if number % 2 else -1]
        system = [text(f"Call {number}.\n{prose('policy', 14_000)}", MARK)]
        books.ask(YES, tools=[first, last | MARK], system=system, messages=[user("Late?")])
        books.wait(200)
    assert len([fix for fix in find_fixes(books.bill()) if "expired" not in fix.causes]) == rows


@pytest.mark.parametrize(("share", "is_suggested"), [(0.045, False), (0.055, True)])
def test_the_flag_has_to_save_five_percent(share, is_suggested):
    def estimate(bill):
        return estimate_auto_cache(bill, search_fixes(bill))

    books = questions(Books())
    assert bool(estimate(fill_bill(books, estimate(books.bill()).saves_usd / share))) == is_suggested
