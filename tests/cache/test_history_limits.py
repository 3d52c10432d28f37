"""The describer and the judge stay bounded, and take any input from any thread."""

import gc
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from otel_claude_agent.cache import findings, judge
from otel_claude_agent.cache.generations import Generations
from otel_claude_agent.cache.likeness import common_prefix
from otel_claude_agent.cache.reading import MAX_BLOCKS, MAX_BODY_BYTES
from otel_claude_agent.cache.rules import FIXES
from otel_claude_agent.core.records import SentRequest
from otel_claude_agent.core.usage import Usage
from tests.support.conversations import HANDBOOK, MARK, MODEL, Worker, named, story, text, turns

SYSTEM = [text(HANDBOOK, MARK)]


@given(st.lists(st.integers(1, 100)))
def test_generations_keep_one_budget_and_drop_what_is_two_budgets_old(sizes):
    kept = Generations(300)
    for key, size in enumerate(sizes):
        kept.spend(size)
        kept[key] = size
    for key in range(len(sizes)):
        assert kept.get(key) or sum(sizes[key:]) > 200
        assert not kept.get(key) or sum(sizes[key:]) <= 600


@given(st.binary(max_size=40), st.binary(max_size=4), st.binary(max_size=4))
def test_common_prefix(shared, one, other):
    old, new = shared + one, shared + other
    assert common_prefix(old, b"xy" + new, 2) == max(
        n for n in range(len(old) + 1) if new.startswith(old[:n])
    )


def test_what_was_sent_counts_and_not_what_the_app_made_of_it_since(bench):
    messages = turns(*story(1, 3), mark=MARK)
    call = bench.start(messages, system=SYSTEM)
    messages[:] = [object()]
    bench.finish(call)
    bench.seconds += 1
    assert named(bench.send(turns(*story(1, 5), mark=MARK), system=SYSTEM)) == ("hit", None, None)


def test_a_body_past_the_size_limit_gets_an_outcome_only(bench):
    request, usage = bench.start(turns("Hi"), system=SYSTEM)
    huge = replace(request, body=request.body + b" " * MAX_BODY_BYTES)
    assert [named(bench.finish((huge, usage))) for _ in range(2)] == [("write", None, None)] * 2


def test_a_prompt_past_the_block_limit_gets_an_outcome_only(bench):
    request, usage = bench.start(turns("Hi"), system=SYSTEM)
    body = json.dumps({"system": SYSTEM, "messages": turns(*["a"] * (MAX_BLOCKS + 1))}).encode()
    assert [bench.finish((replace(request, body=body), usage)).cause for _ in range(2)] == [None] * 2


KEYS = "messages system tools content text type role cache_control ttl thread output_config tool_result"
words = st.sampled_from(KEYS.split())
values = st.recursive(
    st.none() | st.integers() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
)
bodies = st.binary() | st.builds(
    lambda fields: json.dumps(fields, separators=(",", ":")).encode(),
    values
    | st.fixed_dictionaries(
        {
            "messages": st.lists(st.fixed_dictionaries({"content": values}), max_size=2),
            "system": values,
            "cache_control": st.sampled_from([None, {}]),
        }
    ),
)
tokens = st.sampled_from([0, 1, 5000])


@given(st.lists(st.tuples(bodies, tokens, tokens, tokens), min_size=2, max_size=6))
def test_any_body_gets_a_verdict(sent):
    worker = Worker()
    for body, fresh, read, written in sent:
        request = SentRequest(body, {}, MODEL, "scope", None, 0, 1)
        assert worker.judge(request, Usage(fresh, 1, read, written)).cause in (None, *FIXES)


def test_it_can_be_entered_in_the_middle_of_a_verdict(bench, monkeypatch):
    bench.send(turns("Hi"), system=[text(f"1 {HANDBOOK}", MARK)])
    waiting = [bench.start(turns("Hi"), system=[text(f"2 {HANDBOOK}", MARK)])]
    share_in_common, inner = findings.share_in_common, []

    def finalize_first(*blocks):
        if waiting:
            inner.append(bench.finish(waiting.pop()))
        return share_in_common(*blocks)

    monkeypatch.setattr(findings, "share_in_common", finalize_first)
    outer = bench.send(turns("Hi"), system=[text(f"3 {HANDBOOK}", MARK)])
    assert [inner[0].cause, outer.cause] == ["system_changed"] * 2


@pytest.fixture
def restless_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def test_conversations_in_many_threads(bench, restless_threads):
    conversations = []
    for user in range(16):
        conversations.append([])
        for count in range(1, 30, 2):
            conversations[-1].append(bench.start(turns(*story(user, count), mark=MARK), system=SYSTEM))
            bench.seconds += 1
    with ThreadPoolExecutor(8) as pool:
        causes = pool.map(lambda calls: {bench.finish(call).cause for call in calls}, conversations)
    assert list(causes) == [{None}] * 16


def test_the_judge_forgets_old_calls_and_still_judges_new_ones(bench, monkeypatch):
    monkeypatch.setattr(judge, "REMEMBERED_BLOCKS", 20 * judge.CALL_IN_BLOCKS)
    bench.worker = Worker()
    for user in range(200):
        verdict = bench.send(turns(*story(user, 3), mark=MARK), system=[text(f"{user} {HANDBOOK}", MARK)])
        if user == 100:
            held = sum(isinstance(each, findings.JudgedCall) for each in reachable_from(bench.worker))
    assert verdict.cause == "system_changed"
    assert 10 < held < 45
    assert sum(isinstance(each, findings.JudgedCall) for each in reachable_from(bench.worker)) < 45


def reachable_from(worker):
    found, waiting = {}, [worker.cache_judge]
    while waiting:
        each = waiting.pop()
        if id(each) not in found and not callable(each):
            found[id(each)] = each
            waiting += gc.get_referents(each)
    return found.values()
