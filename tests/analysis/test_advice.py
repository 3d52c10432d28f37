"""A fix is given in the app's own terms, names the lines that have the fault, and fits its evidence."""

import pytest

from otel_claude_agent.analysis.cache_use import misses_of
from otel_claude_agent.spans import names
from tests.support import wasteful_apps as apps
from tests.support.books import Books, find_fixes
from tests.support.conversations import MARK, MARK_1H, prose, text
from tests.support.wasteful_apps import POLICY, document, marked, user

SYSTEM = [text(POLICY, MARK)]
YES = text("Yes.")


def books_of(*frameworks, **attributes):
    books = Books()
    books.attributes = {names.FRAMEWORKS: frameworks, **attributes}
    return books


def chats(books, request=lambda history: {"system": POLICY, "messages": history}, pause=0):
    for who in range(3):
        apps.chat(books, who, 8, request, pause)
    return find_fixes(books.bill())


@pytest.mark.parametrize(
    ("frameworks", "attributes", "code"),
    [
        (("aider", "litellm"), {}, "aider --cache-prompts"),
        (("llm",), {}, "llm -o cache 1"),
        (("crewai", "litellm"), {}, None),
        (("langchain", "litellm"), {}, None),
        (("litellm",), {names.REQUEST_FORMAT: "chat_completions"}, None),
        (
            ("boto3",),
            {names.PROVIDER: "aws.bedrock"},
            '{"type": "text", "text": ..., "cache_control": {"type": "ephemeral"}}',
        ),
    ],
)
def test_a_client_is_never_given_the_switch_of_one_below_it(frameworks, attributes, code):
    books = books_of(*frameworks, **attributes)
    apps.chat(books, "Ada", 8, lambda history: {"messages": [user(POLICY), *history]})
    [fix] = find_fixes(books.bill())
    assert (fix.framework, fix.code) == (frameworks[0], code)


def test_single_questions_get_only_the_switch_for_the_system_prompt():
    books = books_of("pydantic_ai")
    for number in range(12):
        books.ask(YES, system=POLICY, messages=[user(prose(number, 3000))])
    [fix] = find_fixes(books.bill())
    assert fix.code == 'Agent(..., model_settings={"anthropic_cache_instructions": True})'
    assert (fix.instructions, fix.calls, fix.evidence) == ("", 11, None)


def test_a_switch_that_would_cache_the_question_too_is_not_advised():
    books = books_of("langchain", "langchain_anthropic")
    for number in range(12):
        books.ask(YES, messages=[user(document("terms", 9000), prose(number, 50))])
    [fix] = find_fixes(books.bill())
    assert "invoke" not in fix.code
    assert "the last block before the part that changes" in fix.instructions


def test_text_that_moves_to_the_end_rules_out_the_breakpoint_that_the_api_places_there():
    books = Books()
    fixes = chats(books, lambda history: {"system": f"It is {books.seconds}.\n{POLICY}", "messages": history})
    assert "system_changed" in fixes[0].causes
    assert not any("cache_control={" in (fix.code or "") for fix in fixes)


def test_a_switch_that_is_on_is_given_again_with_the_longer_lifetime():
    books = books_of("strands", "boto3", **{names.REQUEST_FORMAT: "converse"})
    [fix] = chats(books, lambda history: {"system": SYSTEM, "messages": marked(history)}, pause=600)
    assert fix.code.endswith('CacheConfig(strategy="auto", ttl="1h"))')
    for_an_hour = Books()
    chats(
        for_an_hour,
        lambda history: {"system": [text(POLICY, MARK_1H)], "messages": marked(history, MARK_1H)},
        600,
    )
    assert fix.bill_after_usd == pytest.approx(for_an_hour.bill().cost_usd, rel=0.02)


def test_shared_parts_of_many_lengths_get_one_rule():
    def app(books, mark):
        for number in range(60):
            topic = number % 6
            shared = [document((topic, page), 2000) for page in range(topic + 1)]
            books.ask(YES, messages=[user(*shared[:-1], shared[-1] | mark, prose(number, 500))])
        return books.bill()

    [fix] = find_fixes(app(Books(), {}))
    assert fix.advice.startswith("Put a breakpoint on the last block before the part that changes: ")
    assert fix.bill_after_usd == pytest.approx(app(Books(), MARK).cost_usd, rel=0.02)


def test_behind_a_wrapper_only_the_caller_with_the_fault_is_named():
    books = Books()
    for number in range(12):
        books.attributes = {names.CALLERS: ("llm.py:30", "orders.py:10", "main.py:5")}
        books.ask(YES, system=POLICY, messages=[user(f"Is {number} late?")], site="llm.py:12")
        books.attributes = {names.CALLERS: ("llm.py:30", "grading.py:20", "main.py:6")}
        books.ask(YES, system=prose(number, 9000), messages=[user("Grade it.")], site="llm.py:12")
    [fix] = find_fixes(books.bill())
    assert (fix.sites, fix.callers, fix.first_step) == (["llm.py:12"], ["orders.py:10"], 1)
    assert fix.saves_usd == pytest.approx(6000 * 3e-6 * (11 * 0.9 - 0.25), rel=0.02)


def test_a_wrappers_many_small_callers_are_looked_at_together():
    books = Books()
    for number in range(250):
        books.attributes = {names.CALLERS: (f"jobs.py:{number}",)}
        books.ask(YES, messages=marked([user(prose(number, 1500))]), site="llm.py:12")
    [fix] = find_fixes(books.bill())
    assert (fix.causes, fix.sites, fix.callers) == (["never_read"], ["llm.py:12"], [])


def test_a_line_that_shares_the_prompt_but_not_the_fault_is_not_named():
    books = Books()
    for number in range(12):
        for site, time in (("steady.py:1", "noon"), ("clock.py:1", number)):
            system = [text(f"It is {time}.\n{POLICY}", MARK)]
            books.ask(YES, system=system, messages=[user(f"Is {number} late?")], site=site)
    [fix] = find_fixes(books.bill())
    assert (fix.causes, fix.sites) == (["system_changed"], ["clock.py:1"])


def test_a_line_that_has_the_breakpoint_is_not_named():
    books, history = Books(), []
    for turn in range(16):
        history.append(user(prose(turn, 2000)))
        site, messages = ("asks.py:1", marked(history)) if turn % 4 == 0 else ("tools.py:1", history)
        history.append(books.ask(text(prose((turn, 1), 50)), system=SYSTEM, messages=messages, site=site))
    assert [fix.sites for fix in find_fixes(books.bill())] == [["tools.py:1"]]


def paused(pauses, mark=MARK):
    books = Books()
    for number, seconds in enumerate((0, *pauses)):
        books.wait(seconds)
        books.ask(YES, system=[text(POLICY, mark)], messages=[user(f"Is {number} late?")])
    return books


@pytest.mark.parametrize(
    ("pauses", "mark", "is_advised"),
    [
        ([5, 600, 5, 600, 5], MARK, False),
        ([5, 600, 5, 600, 5, 600], MARK, True),
        ([5, 4000, 5, 4000, 5, 4000, 5, 4000], MARK, False),
        ([600, 4000, 600, 4000, 600, 4000, 600], MARK_1H, False),
    ],
)
def test_the_hour_is_advised_only_after_three_pauses_that_it_would_have_bridged(pauses, mark, is_advised):
    books = paused(pauses, mark)
    fixes = [fix for fix in find_fixes(books.bill()) if "expired" in fix.causes]
    assert [fix.evidence for fix in fixes] == ["rests on only 3 calls"] * is_advised
    [miss] = misses_of(books.calls)
    assert ('"1h"' in miss.fix) == is_advised


@pytest.mark.parametrize(("pauses", "evidence"), [(9, "rests on only 9 calls"), (10, None)])
def test_a_fix_says_when_it_rests_on_few_calls(pauses, evidence):
    assert [fix.evidence for fix in find_fixes(paused([600] * pauses).bill())] == [evidence]
