"""Healthy traffic is never given a cause."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_claude_agent.core.usage import Iteration, Usage
from tests.support.conversations import HANDBOOK, MARK, Bench, Worker, named, prose, story, text, tool, turns

SYSTEM = [text(HANDBOOK, MARK)]
TOOLS = [tool(name, 2000) for name in "abc"]
SYSTEMS = [prose(app, 1500) for app in range(3)]
WRITE, HIT, UNCACHED = (("write", None, None), ("hit", None, None), ("uncached", None, None))


@pytest.mark.parametrize("tools", [TOOLS, [], [tool("small") | MARK]])
@pytest.mark.parametrize("opening", ["", "You are a helpful assistant. " * 10])
def test_unrelated_prompts_that_share_tools_or_an_opening(bench, tools, opening):
    for seed in range(6):
        system = [text(opening + prose(seed, 1200), MARK)]
        assert named(bench.send(turns("Hi", mark=MARK), tools=tools, system=system)) == WRITE


def test_unrelated_prompts_that_share_most_tools(bench):
    for name in "xyz":
        system = [text(prose(name, 100), MARK)]
        assert named(bench.send(turns("Hi"), tools=[*TOOLS, tool(name)], system=system)) == WRITE


def test_unrelated_prompts_made_from_one_template(bench):
    for topic in ("billing", "travel", "legal"):
        rules = "".join(f"Rule {number} of the {topic} handbook: be exact.\n" for number in range(200))
        assert named(bench.send(turns("Hi"), system=[text(rules, MARK)])) == WRITE


def test_unrelated_documents_with_the_same_instruction(bench):
    for seed in range(6):
        messages = turns(prose(seed, 2000), "I have read it.", prose("instruction", 80), mark=MARK)
        assert named(bench.send(messages, system="Be brief.")) == WRITE


@pytest.mark.parametrize("tokens", [5, 2000])
@pytest.mark.parametrize("mark", [None, MARK])
def test_many_users_of_one_system_prompt(bench, tokens, mark):
    bench.send(turns("Hi", mark=mark), system=SYSTEM)
    for user in range(80):
        assert (
            named(bench.send(turns(f"Please help: {prose(user, tokens)}", mark=mark), system=SYSTEM)) == HIT
        )


def test_a_block_for_each_user_after_the_shared_system_prompt(bench):
    for user in range(4):
        profile = text(f"User {user}. {prose(('profile', user), 400)}", MARK)
        assert bench.send(turns(prose(user, 50), mark=MARK), system=[*SYSTEM, profile]).cause is None


def test_asking_something_else_in_place_of_the_last_question(bench):
    said = story(1, 5, 1500)
    for count in (1, 3, 5):
        bench.send(turns(*said[:count], mark=MARK), system=SYSTEM)
    assert named(bench.send(turns(*said[:4], "Or rather this", mark=MARK), system=SYSTEM)) == HIT
    assert named(bench.send(turns(*said[:4], "Or rather this", "Yes", "Go", mark=MARK), system=SYSTEM)) == HIT


def test_examples_that_are_cached_before_each_question(bench):
    examples = turns(*story("examples", 6, 600), mark=MARK)
    for user in range(6):
        assert bench.send(examples + turns(prose(user, 300), mark=MARK)).cause is None


def test_a_history_replaced_by_its_summary(bench):
    bench.send(turns(*story(1, 9), mark=MARK), system=SYSTEM)
    assert named(bench.send(turns(prose("summary", 400), "Noted.", "Go on", mark=MARK), system=SYSTEM)) == HIT


def test_workspaces_have_their_own_caches(bench):
    assert [named(bench.send(turns("Hi"), system=SYSTEM, scope=scope)) for scope in "ab"] == [WRITE] * 2


def test_a_writer_that_ends_after_its_reader(bench):
    writer = bench.start(turns("Hi"), system=SYSTEM)
    bench.seconds += 1
    assert named(bench.send(turns("Bye"), system=SYSTEM)) == HIT
    assert named(bench.finish(writer)) == WRITE


def test_a_conversation_that_another_process_began(bench):
    bench.send(turns(*story(1, 9), mark=MARK), system=[text(f"Ada. {HANDBOOK}", MARK)])
    bench.start(turns(*story(2, 3), mark=MARK), system=[text(f"Bob. {HANDBOOK}", MARK)])
    bench.seconds += 1
    assert named(bench.send(turns(*story(2, 5), mark=MARK), system=[text(f"Bob. {HANDBOOK}", MARK)])) == HIT


def test_a_first_message_from_a_template_that_another_worker_answered(bench):
    def ticket(number):
        return f"Ticket {number}. {prose('template', 100)}"

    bench.send(turns("Hi"), system=SYSTEM)
    bench.send(turns(ticket(1), mark=MARK), system=SYSTEM)
    bench.start(turns(ticket(2), mark=MARK), system=SYSTEM)
    bench.seconds += 1
    assert named(bench.send(turns(ticket(2), prose("reply", 900), "Go", mark=MARK), system=SYSTEM)) == HIT


def test_models_that_count_the_same_prefix_differently(bench):
    request, _ = bench.start(turns("Hi"), system=SYSTEM, model="claude-opus-5")
    bench.finish((request, Usage(1, 1, cache_write_tokens=3900)))
    bench.start(turns("Hi"), system=SYSTEM)
    bench.seconds += 1
    assert named(bench.send(turns(prose(1, 500), mark=MARK), system=SYSTEM)) == HIT


def test_a_thread_carries_only_its_new_messages(bench):
    for number in range(4):
        thread = {"type": "continue", "previous_message_id": f"msg_{number}"}
        request, _ = bench.start(turns("Go on"), system=SYSTEM, thread=thread)
        bench.seconds += 1
        assert named(bench.finish((request, Usage(5, 1, cache_write_tokens=4000)))) == WRITE
        assert named(bench.finish((request, Usage(4000, 1)))) == UNCACHED


def test_server_tools_inflate_the_counters(bench):
    fields = {"system": SYSTEM, "tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    request, usage = bench.start(turns(*story(1, 1), mark=MARK), **fields)
    bench.finish((request, Usage(5, 1, usage.cache_write_tokens, usage.cache_write_tokens + 8000)))
    bench.seconds += 1
    assert named(bench.send(turns(*story(1, 3), mark=MARK), **fields)) == HIT


def test_only_the_first_of_several_passes_measures_the_prompt(bench):
    request, usage = bench.start(turns(*story(1, 1), mark=MARK), system=SYSTEM)
    passes = (Iteration("message", None, usage), Iteration("message", None, Usage(5, 1, 3100, 900)))
    assert named(bench.finish((request, Usage(5, 1, 3100, 4000, iterations=passes)))) == WRITE
    bench.seconds += 1
    assert named(bench.send(turns(*story(1, 3), mark=MARK), system=SYSTEM)) == HIT


def test_the_server_drops_what_precedes_a_compaction_block(bench):
    said = story(1, 3, 1000)
    bench.send(turns(*said, mark=MARK))
    request, _ = bench.start(turns(*said, [{"type": "compaction", "content": "So far"}], "Go", mark=MARK))
    assert named(bench.finish((request, Usage(5, 1, cache_write_tokens=1100)))) == WRITE


def test_unmarked_prompts_that_are_short_unrelated_or_far_apart(bench):
    for seed in range(3):
        assert named(bench.send(turns("Hi"), system=prose(0, 900))) == UNCACHED
        assert named(bench.send(turns(prose(seed, 3000)), system="Summarise.")) == UNCACHED
        assert named(bench.send(turns("Hi"), system=prose(seed, 500), tools=TOOLS)) == UNCACHED
        assert named(bench.send(turns("Hi"), system=HANDBOOK, model="claude-haiku-4-5")) == UNCACHED
    for _ in range(3):
        bench.seconds += 301
        assert named(bench.send(turns("Hi"), system=HANDBOOK)) == UNCACHED


def test_the_word_cache_control_is_not_a_breakpoint(bench):
    schema = {"type": "object", "properties": {"cache_control": {"type": "string"}}}
    messages = turns([{"type": "text", "text": '{"cache_control":{}}', "cache_control": None}])
    for _ in range(2):
        assert named(bench.send(messages, tools=[{"name": "put", "input_schema": schema}])) == UNCACHED


WORDINGS = {
    "distinct": lambda user, turn, size: prose((user, turn), size),
    "canned replies": lambda user, turn, size: prose("reply" if turn % 2 else (user, turn), size),
    "same follow-ups": lambda user, turn, size: prose(turn or (user, turn), size),
    "same greeting": lambda user, turn, size: prose((user, turn) if turn > 1 else turn, size),
    # A longer template is worth a block and a breakpoint of its own.
    "one template": lambda user, turn, size: (
        f"User {user:02}, turn {turn}: {prose('filler', min(size, 200))}"
    ),
}


def alarms(seed, users, wording, size, apps, workers):
    """Users take turns at random. Each call goes to any worker, and calls end in any order."""
    chance, bench = random.Random(seed), Bench()
    processes = [Worker() for _ in range(workers)]
    lengths = dict.fromkeys(range(users), 1)
    markings = [chance.choice(["moving", "automatic", "last two", "system only"]) for _ in range(apps)]
    unfinished, verdicts = {}, []
    for _ in range(60):
        user = chance.randrange(users)
        if user in unfinished:
            bench.worker = chance.choice(processes)
            verdicts.append(bench.finish(unfinished.pop(user)))
            continue
        marking = markings[user % apps]
        said = [WORDINGS[wording](user, turn, size) for turn in range(lengths[user])]
        messages = turns(*said, mark=MARK if marking in ("moving", "last two") else None)
        if marking == "last two" and len(said) > 2:
            messages[-3]["content"] = [text(said[-3], MARK)]
        fields = {"system": [text(SYSTEMS[user % apps], MARK)], "tools": TOOLS[:1]}
        unfinished[user] = bench.start(messages, **fields, **(MARK if marking == "automatic" else {}))
        bench.seconds += 1
        lengths[user] += chance.choice([0, 2, 2, 2, 4])
    # A history that grows long behind the only breakpoint is a real fault.
    allowed = (None, "no_breakpoint" if "system only" in markings else None)
    return [verdict for verdict in verdicts if verdict.cause not in allowed]


TRAFFIC = {
    "seed": st.integers(0, 10**6),
    "users": st.integers(1, 12),
    "size": st.sampled_from([3, 60, 500]),
    "apps": st.integers(1, 3),
}


@given(wording=st.sampled_from(sorted(WORDINGS)), **TRAFFIC)
def test_growing_interleaved_conversations(seed, users, wording, size, apps):
    assert alarms(seed, users, wording, size, apps, workers=1) == []


@settings(max_examples=50)
@given(wording=st.sampled_from(["distinct", "canned replies", "same greeting"]), **TRAFFIC)
def test_conversations_spread_over_several_workers(seed, users, wording, size, apps):
    assert alarms(seed, users, wording, size, apps, workers=3) == []
