"""Each fault is named, with its place and its price."""

import pytest

from otel_claude_agent.cache.rules import FIXES
from otel_claude_agent.core.usage import Usage
from tests.support.conversations import HANDBOOK, MARK, MARK_1H, named, prose, story, text, tool, turns

SYSTEM = [text(HANDBOOK, MARK)]
WRITE_OVER_READ = (3.75 - 0.30) / 1e6
FRESH_OVER_READ = (3.00 - 0.30) / 1e6


def stamped(second, at):
    return f"{HANDBOOK[:at]}12:00:{second:02}{HANDBOOK[at + 8 :]}"


@pytest.mark.parametrize("at", [0, 1204, len(HANDBOOK) - 8])
def test_a_timestamp_is_found_on_every_call_while_the_question_differs_too(bench, at):
    assert bench.send(turns("Hi"), system=[text(stamped(0, at), MARK)]).cause is None
    for second in range(1, 10):
        verdict = bench.send(turns(prose(second, 30)), system=[text(stamped(second, at), MARK)])
        assert named(verdict) == ("miss", "system_changed", "system[0]")
        assert verdict.texts == (stamped(second - 1, at).encode(), stamped(second, at).encode())
        assert verdict.offset == at + 7
        assert verdict.lost_usd == pytest.approx(3000 * WRITE_OVER_READ)


def test_a_prompt_that_changes_at_both_ends_and_in_length(bench):
    bench.send(turns("Hi"), system=[text(f"Monday. {HANDBOOK} Request 9", MARK)])
    verdict = bench.send(turns("Bye"), system=[text(f"Wednesday. {HANDBOOK} Request 10000", MARK)])
    assert (verdict.cause, verdict.offset) == ("system_changed", 0)


def test_the_offset_counts_characters(bench):
    bench.send(turns("Hi"), system=[text(f"🙂日本é{HANDBOOK}", MARK)])
    assert bench.send(turns("Hi"), system=[text(f"🙂日本è{HANDBOOK}", MARK)]).offset == 3


def test_a_breakpoint_on_the_block_that_varies(bench):
    bench.send(turns("Hi"), system=[text(HANDBOOK), text("User: Ada", MARK)])
    verdict = bench.send(turns("Bye"), system=[text(HANDBOOK), text("User: Bo", MARK)])
    assert (*named(verdict), verdict.offset) == ("miss", "system_changed", "system[1]", 6)


def test_a_changed_system_prompt_after_tools_that_were_read(bench):
    tools = [tool("search", 2000) | MARK]
    bench.send(turns("Hi"), tools=tools, system=[text(stamped(1, 0), MARK)])
    verdict = bench.send(turns("Hi"), tools=tools, system=[text(stamped(2, 0), MARK)])
    assert named(verdict) == ("miss", "system_changed", "system[0]")
    assert verdict.lost_usd == pytest.approx(3000 * WRITE_OVER_READ)


def test_a_timestamp_between_the_cached_system_prompt_and_the_history(bench):
    verdicts = [
        bench.send(turns(*story(1, count), mark=MARK), system=[*SYSTEM, text(f"It is 12:0{count}.")])
        for count in (1, 3, 5, 7)
    ]
    assert [verdict.location for verdict in verdicts] == [None, "system[1]", "system[1]", "system[1]"]


def test_a_short_system_prompt_replaced_in_a_long_conversation(bench):
    bench.send(turns(*story(1, 5, 400), mark=MARK), system="You sell.")
    verdict = bench.send(turns(*story(1, 7, 400), mark=MARK), system="Handle complaints.")
    assert named(verdict) == ("miss", "system_changed", "system[0]")


@pytest.mark.parametrize(
    ("tools", "location"),
    [
        ([tool("a"), tool("b"), tool("c") | {"description": "New."}], "tools[2]"),
        ([tool("a"), tool("c"), tool("b")], "tools[1]"),
        ([tool("a"), tool("b")], "tools[2]"),
        ([tool("a"), tool("b"), tool("c"), tool("d")], "tools[3]"),
        ([], "tools[0]"),
    ],
)
def test_tools_changed(bench, tools, location):
    bench.send(turns("Hi"), system=SYSTEM, tools=[tool("a"), tool("b"), tool("c")])
    assert named(bench.send(turns("Bye"), system=SYSTEM, tools=tools)) == ("miss", "tools_changed", location)


@pytest.mark.parametrize("system", [SYSTEM, HANDBOOK], ids=["partial", "total"])
@pytest.mark.parametrize("tokens", [4, 300])
@pytest.mark.parametrize("edited", [0, 1, 2, 3])
def test_an_edit_in_place_is_found_among_other_conversations(bench, system, tokens, edited):
    for count in (1, 3, 5):
        for seed in "abc":
            bench.send(turns(*story(seed, count, tokens), mark=MARK), system=system)
    messages = turns(*story("b", 7, tokens), mark=MARK)
    messages[edited]["content"] = prose("another", tokens)
    verdict = bench.send(messages, system=system)
    assert named(verdict) == ("miss", "messages_changed", f"messages[{edited}].content[0]")
    assert verdict.texts[0].decode() == story("b", 7, tokens)[edited]


def test_a_partial_miss_costs_only_what_was_not_read(bench):
    said = story(1, 7)
    bench.send(turns(*said[:5], mark=MARK), system=SYSTEM)
    said[2] = said[2][:50] + "#" + said[2][51:]
    verdict = bench.send(turns(*said, mark=MARK), system=SYSTEM)
    assert (verdict.location, verdict.offset) == ("messages[2].content[0]", 50)
    assert verdict.lost_usd == pytest.approx(500 * WRITE_OVER_READ)


def test_a_sliding_window_misses_on_every_turn(bench):
    said = story(1, 21)
    bench.send(turns(*said[:7], mark=MARK), system=SYSTEM)
    for start in range(2, 14, 2):
        bench.send(turns(prose(start, 400), mark=MARK), system=SYSTEM)
        verdict = bench.send(turns(*said[start : start + 7], mark=MARK), system=SYSTEM)
        assert named(verdict) == ("miss", "messages_changed", "messages[0].content[0]")


def test_context_that_is_added_to_the_last_message_and_not_kept(bench):
    said = story(1, 9)
    verdicts = [
        bench.send(turns(*said[:last], f"{said[last]} [now: {last}]", mark=MARK), system=SYSTEM)
        for last in (0, 2, 4, 6)
    ]
    assert [verdict.location for verdict in verdicts] == [None] + [
        f"messages[{n}].content[0]" for n in (0, 2, 4)
    ]


def test_a_breakpoint_on_the_question_after_a_document(bench):
    def ask(question):
        return bench.send([{"role": "user", "content": [text(HANDBOOK), text(question, MARK)]}])

    ask("Who?")
    assert named(ask("And when?")) == ("miss", "messages_changed", "messages[0].content[1]")


def test_a_cleared_tool_result(bench):
    def history(result):
        call = {"type": "tool_use", "id": "t1", "name": "read", "input": {"path": "a"}}
        answer = {"type": "tool_result", "tool_use_id": "t1", "content": result}
        return turns(prose(1, 50), [call], [answer], prose(2, 100), prose(3, 50), mark=MARK)

    bench.send(history(prose("file", 5000)), system=SYSTEM)
    verdict = bench.send(history("[cleared]"), system=SYSTEM)
    assert (verdict.location, verdict.texts[1]) == ("messages[2].content[0]", b"[cleared]")


def test_reordered_keys_in_a_tool_input(bench):
    def history(arguments):
        call = {"type": "tool_use", "id": "t1", "name": "read", "input": arguments}
        return turns(prose(1, 50), [call], prose(2, 50), mark=MARK)

    bench.send(history({"a": 1, "b": 2}), system=SYSTEM)
    assert bench.send(history({"b": 2, "a": 1}), system=SYSTEM).location == "messages[1].content[0]"


def test_model_changed(bench):
    bench.send(turns("Hi"), system=SYSTEM)
    verdict = bench.send(turns("Hi"), system=SYSTEM, model="claude-opus-5-5")
    assert named(verdict) == ("miss", "model_changed", "model")
    assert verdict.lost_usd == pytest.approx(3000 * (5.00 - 0.20) / 1e6)


@pytest.mark.parametrize(
    ("change", "location"),
    [
        ({"tool_choice": {"type": "any"}}, "tool_choice"),
        ({"thinking": {"type": "adaptive"}}, "thinking"),
        ({"output_config": {"effort": "low"}}, "output_config.effort"),
        ({"speed": "fast"}, "speed"),
        ({"betas": "some-beta"}, "betas"),
        ({"output_format": {"type": "json_schema"}}, "output_format"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "output_config.format"),
        ({"mcp_servers": [{"type": "url", "name": "crm"}]}, "mcp_servers"),
        ({"inference_geo": "us"}, "inference_geo"),
    ],
)
def test_parameters_changed(bench, change, location):
    bench.send(turns(*story(1, 3), mark=MARK), system=SYSTEM)
    verdict = bench.send(turns(*story(1, 5), mark=MARK), system=SYSTEM, **change)
    assert named(verdict) == ("miss", "parameters_changed", location)


@pytest.mark.parametrize(("mark", "lifetime", "rate"), [(MARK, 300, 3.75), (MARK_1H, 3600, 6.00)])
def test_an_entry_expires_a_lifetime_after_its_last_use(bench, mark, lifetime, rate):
    for pause, outcome in [(0, "write"), (lifetime - 5, "hit"), (lifetime - 5, "hit"), (lifetime, "miss")]:
        bench.seconds += pause
        verdict = bench.send(turns(f"At {bench.seconds}"), system=[text(HANDBOOK, mark)])
        assert verdict.outcome == outcome
    assert verdict.cause == "expired"
    assert verdict.lost_usd == pytest.approx(3000 * (rate - 0.30) / 1e6)


def test_the_history_expires_while_the_system_prompt_lives_on(bench):
    bench.send(turns(*story(1, 3), mark=MARK), system=[text(HANDBOOK, MARK_1H)])
    bench.seconds += 400
    verdict = bench.send(turns(*story(1, 5), mark=MARK), system=[text(HANDBOOK, MARK_1H)])
    assert (verdict.cause, verdict.lost_usd) == ("expired", pytest.approx(300 * WRITE_OVER_READ))


def test_a_repeated_question_expires_while_the_system_prompt_lives_on(bench):
    bench.send(turns(prose(1, 200), mark=MARK), system=[text(HANDBOOK, MARK_1H)])
    bench.seconds += 400
    assert bench.send(turns(prose(1, 200), mark=MARK), system=[text(HANDBOOK, MARK_1H)]).cause == "expired"


def test_a_shared_system_prompt_expires_between_conversations(bench):
    bench.send(turns(*story(1, 3), mark=MARK), system=SYSTEM)
    bench.seconds += 400
    verdict = bench.send(turns(*story(2, 1), mark=MARK), system=SYSTEM)
    assert (verdict.cause, verdict.lost_usd) == ("expired", pytest.approx(3000 * WRITE_OVER_READ, rel=0.01))


def test_expiry_is_not_blamed_on_a_prompt_that_looks_alike(bench):
    bench.send(turns("Hi"), system=[text(f"Ada. {HANDBOOK}", MARK)])
    bench.seconds += 400
    bench.send(turns("Hi"), system=[text(f"Bob. {HANDBOOK}", MARK)])
    assert bench.send(turns("Hi"), system=[text(f"Ada. {HANDBOOK}", MARK)]).cause == "expired"


@pytest.mark.parametrize(("added", "cause"), [(18, None), (20, "lookback_exceeded")])
def test_lookback(bench, added, cause):
    bench.send(turns(*story(1, 3), mark=MARK), system=SYSTEM)
    assert bench.send(turns(*story(1, 3 + added), mark=MARK), system=SYSTEM).cause == cause


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_of_concurrent_writes_all_but_one_are_wasted(bench, order):
    calls = []
    for question in "abc":
        calls.append(bench.start(turns(question), system=SYSTEM))
        bench.seconds += 0.1
    assert [bench.finish(calls[index]).cause for index in order] == [None, *["concurrent_write"] * 2]


def test_an_evicted_entry_is_unknown(bench):
    bench.send(turns("Hi"), system=SYSTEM)
    bench.cache = type(bench.cache)(1024)
    assert named(bench.send(turns("Hi"), system=SYSTEM)) == ("miss", "unknown", None)


@pytest.mark.parametrize(
    "marking", [{"system": [text(prose(1, 500), MARK)]}, {"system": prose(1, 500), **MARK}]
)
def test_too_short_loses_nothing_since_nothing_could_have_been_read(bench, marking):
    first, second = (bench.send(turns("Hi"), **marking) for _ in range(2))
    assert named(first) == named(second) == ("uncached", "too_short", None)
    assert (first.lost_usd, second.lost_usd) == (0, 0)


def test_a_breakpoint_that_appears_in_an_unmarked_conversation_is_seen(bench):
    bench.cache.minimum_tokens = 4096
    fields = {"system": HANDBOOK, "model": "claude-haiku-4-5"}
    bench.send(turns("Hi"), **fields)
    assert bench.send(turns("Hi", "Yes?", "Well", mark=MARK), **fields).cause == "too_short"


@pytest.mark.parametrize(
    ("model", "tokens", "cause"),
    [
        ("claude-sonnet-4-6", 900, "too_short"),
        ("claude-sonnet-4-6", 3000, "unknown"),
        ("claude-opus-5", 400, "too_short"),
        ("claude-opus-5", 900, "unknown"),
        ("claude-haiku-4-5", 3000, "too_short"),
    ],
)
def test_an_ignored_breakpoint_is_too_short_only_below_the_model_s_own_minimum(bench, model, tokens, cause):
    bench.cache.minimum_tokens = 10**9
    assert bench.send(turns("Hi"), system=[text(prose(1, tokens), MARK)], model=model).cause == cause


def test_a_gateway_that_leaves_out_the_cache_s_counters_is_not_blamed_on_the_prompt(bench):
    request, _ = bench.start(turns("Hi"), system=SYSTEM)
    assert bench.finish((request, Usage(12, 1))).cause is None


@pytest.mark.parametrize("varying", [False, True])
def test_no_breakpoint_on_a_repeated_system_prompt(bench, varying):
    for index in range(4):
        verdict = bench.send(
            turns(prose(index, 50)), system=HANDBOOK, metadata={"user_id": str(index * varying)}
        )
        assert named(verdict) == ("uncached", "no_breakpoint" if index else None, None)
    assert verdict.lost_usd == pytest.approx(3000 * FRESH_OVER_READ, rel=0.02)


def test_no_breakpoint_on_interleaved_growing_conversations(bench):
    for count in (1, 3, 5, 7):
        for seed in "ab":
            verdict = bench.send(turns(*story(seed, count, 500)))
            repeated = (count - 2) * 500
            assert verdict.lost_usd == (
                pytest.approx(repeated * FRESH_OVER_READ) if repeated > 1024 else None
            )


def test_no_breakpoint_on_a_document_with_new_questions(bench):
    bench.send(turns(f"{HANDBOOK} Who?"))
    assert bench.send(turns(f"{HANDBOOK} When?")).lost_usd == pytest.approx(3000 * FRESH_OVER_READ, rel=0.02)


def test_automatic_caching_that_writes_the_system_prompt_for_every_question(bench):
    verdicts = [bench.send(turns(prose(index, 20)), system=HANDBOOK, **MARK) for index in range(6)]
    assert [verdict.cause for verdict in verdicts] == [None] * 3 + ["no_breakpoint"] * 3
    assert verdicts[-1].lost_usd == pytest.approx(3000 * WRITE_OVER_READ, rel=0.01)


def test_an_unpriced_model_has_a_cause_and_no_loss(bench):
    bench.send(turns("Hi"), system=[text(stamped(1, 0), MARK)], model="claude-opus-9")
    verdict = bench.send(turns("Hi"), system=[text(stamped(2, 0), MARK)], model="claude-opus-9")
    assert (verdict.cause, verdict.lost_usd) == ("system_changed", None)
    assert verdict.cause in FIXES
    assert HANDBOOK[20:60] not in repr(verdict)


@pytest.mark.parametrize(
    ("block", "location"),
    [
        ({"type": "image", "source": {"type": "base64", "data": "AAAA"}}, "images"),
        (
            {"type": "document", "source": {"type": "text", "data": "Terms"}, "citations": {"enabled": True}},
            "citations",
        ),
    ],
)
def test_an_image_or_citations_in_a_new_message(bench, block, location):
    bench.send(turns(*story(1, 3), mark=MARK), system=SYSTEM)
    verdict = bench.send(turns(*story(1, 4), [block, text("And this?", MARK)]), system=SYSTEM)
    assert named(verdict) == ("miss", "parameters_changed", location)


def test_a_history_resent_unmarked_behind_a_cached_system_prompt(bench):
    verdicts = [bench.send(turns(*story(1, count, 2000)), system=SYSTEM) for count in (1, 3, 5)]
    assert list(map(named, verdicts[1:])) == [("miss", "no_breakpoint", None)] * 2
    assert verdicts[2].lost_usd == pytest.approx(6000 * FRESH_OVER_READ)


def test_a_document_resent_unmarked_behind_a_cached_system_prompt(bench):
    verdicts = [
        bench.send(turns([text(prose(1, 9000)), text(ask)]), system=SYSTEM) for ask in ("Who?", "When?")
    ]
    assert [verdict.cause for verdict in verdicts] == [None, "no_breakpoint"]
    assert verdicts[1].lost_usd == pytest.approx(9000 * FRESH_OVER_READ, rel=0.01)


@pytest.mark.parametrize("passes", [1, 3])
def test_a_change_while_server_tools_are_offered(bench, passes):
    def send(second):
        search = {"type": "web_search_20250305", "name": "web_search"}
        request, usage = bench.start(turns("Hi"), tools=[search], system=[text(stamped(second, 0), MARK)])
        bench.seconds += 1
        usage.cache_read_tokens += (passes - 1) * usage.cache_write_tokens
        return bench.finish((request, usage))

    assert named(send(1)) == ("write", None, None)
    verdict = send(2)
    assert named(verdict) == ("miss", "system_changed", "system[0]")
    assert verdict.lost_usd == pytest.approx(3000 * WRITE_OVER_READ, rel=0.02)


def test_context_editing_that_rewrites_the_history(bench):
    editing = {"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}
    bench.send(turns(*story(1, 7, 2000), mark=MARK), system=SYSTEM, **editing)
    request, _ = bench.start(turns(*story(1, 9, 2000), mark=MARK), system=SYSTEM, **editing)
    verdict = bench.finish((request, Usage(0, 1, 3000, 14_000)))
    assert named(verdict) == ("miss", "context_edited", "context_management")
    assert verdict.lost_usd == pytest.approx(14_000 * WRITE_OVER_READ)


def test_a_conversation_that_moves_to_another_account(bench):
    bench.send(turns("Hi"), system=SYSTEM, scope="second")
    bench.send(turns(*story(1, 3, 1000), mark=MARK), system=SYSTEM, scope="first")
    verdict = bench.send(turns(*story(1, 5, 1000), mark=MARK), system=SYSTEM, scope="second")
    assert named(verdict) == ("miss", "account_changed", None)
    assert verdict.lost_usd == pytest.approx(3000 * WRITE_OVER_READ)


def test_betas_that_a_cloud_takes_in_the_body(bench):
    bench.send(turns("Hi"), system=SYSTEM)
    bench.cache = type(bench.cache)(1024)
    verdict = bench.send(turns("Hi"), system=SYSTEM, anthropic_beta=["some-beta"])
    assert named(verdict) == ("miss", "parameters_changed", "betas")


def test_a_long_block_that_is_nearly_the_same_for_each_user(bench):
    for user in range(3):
        profile = text(f"User {user}. {prose('profile', 400)}", MARK)
        verdict = bench.send(turns(prose(user, 50), mark=MARK), system=[*SYSTEM, profile])
    assert named(verdict) == ("miss", "system_changed", "system[1]")
    assert verdict.lost_usd == pytest.approx(400 * WRITE_OVER_READ, rel=0.02)
