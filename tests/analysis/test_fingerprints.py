"""What a span carries of its prompt."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.cache.fingerprint_secret import KEY_VARIABLE
from otel_claude_agent.cache.prompt import EMPTY, Block
from otel_claude_agent.cache.reading import PromptReader
from tests.support import wasteful_apps as apps
from tests.support.books import Books, find_fixes
from tests.support.conversations import MARK, prose, text
from tests.support.wasteful_apps import POLICY, TOOLS, marked, result, use_tool, user


def encoded(account):
    books = Books()
    books.account = account
    return books.send([user("My PIN is 1234")], system=POLICY, thinking={"type": "adaptive"}).prompt


def hashes(prompt):
    _, cache, _, _, _, _, [[system]], [[message]], [[_, thinking]] = json.loads(prompt)
    return {cache, system[3], system[5], message[3], thinking}


def test_processes_with_one_credential_agree_and_others_share_no_hash():
    assert encoded("a" * 32) == encoded("a" * 32)
    assert not hashes(encoded("a" * 32)) & hashes(encoded("b" * 32))


def test_no_hash_follows_from_a_credential_that_is_short_enough_to_guess():
    assert not hashes(encoded("a" * 31)) & hashes(encoded("a" * 31))


def test_with_no_credential_the_key_is_random_unless_the_variable_sets_it(monkeypatch):
    assert not hashes(encoded("")) & hashes(encoded(""))
    monkeypatch.setenv(KEY_VARIABLE, "a shared secret")
    assert encoded("") == encoded("")
    assert len(hashes(encoded("first")) & hashes(encoded("second"))) == 4


def test_its_only_words_are_the_names_of_tools_and_settings():
    books = Books()
    history = [
        user("Secret"),
        {"role": "assistant", "content": [use_tool("orders", {"pin": "Secret"}, "Secret")]},
    ]
    prompt = books.send(
        [*history, user(result("Secret", "Secret"))], system="Secret " * 900, tools=TOOLS[:1]
    ).prompt
    assert ("Secret" in prompt, prompt.count('"orders"')) == (False, 3)


def test_a_growing_conversation_adds_under_500_bytes_a_call():
    books, history = Books(), [user("Go.")]
    for step in range(60):
        fields = {
            "system": [text(POLICY, MARK)],
            "tools": [apps.tool(f"mcp__shop__tool_{n}") for n in range(25)],
        }
        books.send(marked(history), **fields)
        reply = [text(prose(step, 30)), use_tool("mcp__shop__tool_1", {"page": step}, f"c{step}")]
        history += [
            {"role": "assistant", "content": reply},
            user(result(f"c{step}", prose((step, "page"), 400))),
        ]
    average = sum(len(verdict.prompt) for verdict in books.verdicts) / 60
    print(f"{average:.0f} bytes a call")
    assert average < 500


@pytest.fixture(scope="module")
def calls():
    books = Books()
    apps.tool_loop_behind_a_system_prompt(books, {"time"})
    return books.calls[:5]


@given(data=st.data())
def test_a_damaged_attribute_breaks_nothing(calls, data):
    call = data.draw(st.sampled_from(calls))
    sound = call.encoded_prompt
    start = data.draw(st.integers(0, len(sound)))
    end = data.draw(st.integers(start, start + 4) | st.just(len(sound)))
    call.encoded_prompt = (
        sound[:start]
        + data.draw(st.sampled_from(["", "0", "1", "9999999", "-", "[]", "\ud800"]))
        + sound[end:]
    )
    try:
        bill = Bill(calls)
    finally:
        call.encoded_prompt = sound
    assert sum(part.cost_usd for part in bill.parts) == pytest.approx(bill.cost_usd)
    assert all(0 < fix.saves_usd < bill.cost_usd for fix in find_fixes(bill))
    assert len(list(bill.contexts(calls))) == len(calls)


messages = st.lists(
    st.builds(
        lambda role, words, mark: {"role": role, "content": [text(words * 60, mark)]},
        st.sampled_from(["user", "assistant"]),
        st.sampled_from(["a", "b", '"}]', "é{"]),
        st.sampled_from([None, MARK]),
    ),
    max_size=5,
)


@given(st.lists(st.tuples(messages, st.sampled_from([None, 1]), st.sampled_from(["x", "y"])), max_size=8))
def test_what_is_compared_with_earlier_bodies_reads_as_if_parsed_afresh(requests):
    def summary(prompt):
        blocks = [(each.id, each.message, each.index) for last in prompt.sections for each in last.after()]
        return blocks, [(breakpoint.section, breakpoint.prefix.count) for breakpoint in prompt.breakpoints]

    reader = PromptReader()
    for said, indent, system in requests:
        body = json.dumps({"messages": said, "system": system}, indent=indent).encode()
        assert summary(reader.read(body)[0]) == summary(PromptReader().read(body)[0])


rows = st.lists(st.integers(0, 1), max_size=40)


@given(rows, rows, rows)
def test_the_shared_part_of_two_prefixes(shared, one, other):
    def row(numbers):
        prefix = EMPTY
        for number in numbers:
            prefix = prefix.extend(Block("user", None, 1, number))
        return prefix

    mine, theirs = shared + one, shared + other
    count = max(n for n in range(len(mine) + 1) if mine[:n] == theirs[:n])
    assert row(mine).shared_with(row(theirs)).id == row(mine).first(count).id == row(mine[:count]).id
