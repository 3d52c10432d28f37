"""Each threshold of the judge, from just below and from just above."""

import random

import pytest

from otel_claude_agent.cache import calibration, likeness
from otel_claude_agent.cache.conversations import PromptCall
from otel_claude_agent.cache.prompt import EMPTY, Block, CacheParameters, Prompt
from otel_claude_agent.cache.sizes import BlockSizes
from otel_claude_agent.core.usage import Usage
from tests.support.conversations import HANDBOOK, MARK, prose, story, text, turns

SYSTEM = [text(HANDBOOK, MARK)]
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def billed(bench, usage, messages, **fields):
    """The verdict on a request that the API answers with these counts."""
    request, _ = bench.start(messages, **fields)
    bench.seconds += 1
    return bench.finish((request, usage))


@pytest.mark.parametrize(("short_by", "cause"), [(16, None), (17, "unknown")])
def test_a_read_may_fall_short_by_the_framing_of_a_turn(bench, short_by, cause):
    bench.send(turns(*story(1, 1), mark=MARK), system=HANDBOOK)
    usage = Usage(0, 1, 3100 - short_by, 200 + short_by)
    assert billed(bench, usage, turns(*story(1, 3), mark=MARK), system=HANDBOOK).cause == cause


@pytest.mark.parametrize(("repeated", "cause"), [(1000, None), (1050, "no_breakpoint")])
def test_a_long_repeat_is_a_fault_whatever_the_call_costs(bench, repeated, cause):
    bench.send(turns(prose(1, repeated)), system=SYSTEM)
    assert bench.send(turns(prose(1, repeated), "Yes", prose(2, 9000)), system=SYSTEM).cause == cause


@pytest.mark.parametrize(("output", "cause"), [(1000, "no_breakpoint"), (1200, None)])
def test_a_short_repeat_is_a_fault_if_it_is_3_percent_of_the_call(bench, output, cause):
    bench.send(turns(prose(1, 200)), system=SYSTEM)
    assert (
        billed(bench, Usage(202, output, 3000), turns(prose(1, 200), "Yes", "Go"), system=SYSTEM).cause
        == cause
    )


@pytest.mark.parametrize(("total", "cause"), [(8000, None), (9000, "context_edited")])
def test_a_prompt_that_shrank_by_half_was_compacted(bench, total, cause):
    editing = {"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}, "system": SYSTEM}
    bench.send(turns(*story(1, 7, 2000), mark=MARK), **editing)
    usage = Usage(0, 1, 0, total)
    assert billed(bench, usage, turns(*story(1, 9, 2000), mark=MARK), **editing).cause == cause


@pytest.mark.parametrize(("own", "cause"), [(800, "system_changed"), (1000, None)])
def test_a_system_prompt_that_keeps_70_percent_is_the_same_with_a_change(bench, own, cause):
    for seed in "ab":
        verdict = bench.send(turns("Hi"), system=[text(prose(0, 2100)), text(prose(seed, own), MARK)])
    assert verdict.cause == cause


@pytest.mark.parametrize(("read", "cause"), [(2000, None), (1750, "unknown")])
def test_a_read_may_be_well_below_the_estimate_for_its_breakpoint(bench, read, cause):
    bench.send(turns(prose(1, 3000), mark=MARK), system=SYSTEM)
    usage = Usage(0, 1, read, 3000)
    messages = turns([text(prose(2, 3000)), text("Why?", MARK)])
    assert billed(bench, usage, messages, system=SYSTEM).cause == cause


@pytest.mark.parametrize(("tokens", "cause"), [(1250, "too_short"), (1310, "unknown")])
def test_an_uncached_prefix_may_be_a_little_above_the_minimum(bench, tokens, cause):
    bench.cache.minimum_tokens = 10**9
    assert bench.send(turns("Hi"), system=[text(prose(1, tokens), MARK)]).cause == cause


@pytest.mark.parametrize(("written", "outcome"), [(2100, "write"), (1900, "hit")])
def test_passes_that_wrote_a_token_for_6_bytes_read_only_their_own_writing(bench, written, outcome):
    assert (
        billed(bench, Usage(5, 1, 5000, written), turns("Hi"), system=SYSTEM, tools=[SEARCH]).outcome
        == outcome
    )


@pytest.mark.parametrize(("total", "cause"), [(580, None), (620, "too_short")])
def test_a_count_of_under_a_token_for_20_bytes_leaves_out_the_cache(bench, total, cause):
    assert billed(bench, Usage(total, 1), turns("Hi"), system=SYSTEM).cause == cause


@pytest.mark.parametrize(("unseen", "cause"), [(15, "system_changed"), (16, None)])
def test_a_conversation_is_followed_across_unseen_turns(bench, unseen, cause):
    bench.send(turns(*story(1, 1, 2000), mark=MARK), system="You sell.")
    later = turns(*story(1, 1, 2000), *story(2, 2 + 2 * unseen, 5), mark=MARK)
    assert bench.send(later, system="Handle complaints.").cause == cause


@pytest.mark.parametrize(("common", "cause"), [(3, "no_breakpoint"), (4, None)])
def test_first_messages_are_told_apart_by_four_blocks(bench, common, cause):
    def ask(document, question):
        return bench.send(
            turns([*map(text, story(0, common, 1)), text(prose(document, 2000)), text(question)])
        )

    ask("a", "Who?"), ask("b", "Who?")
    assert ask("a", "When?").cause == cause


@pytest.mark.parametrize(("tokens", "has_fingerprints"), [(255, False), (256, True)])
def test_a_short_unmarked_prompt_is_not_read(bench, tokens, has_fingerprints):
    assert (bench.send(turns(prose(1, tokens))).prompt is not None) == has_fingerprints


@pytest.mark.parametrize(("tokens", "cause"), [(240, None), (250, "messages_changed")])
def test_first_messages_are_compared_from_1000_bytes(bench, tokens, cause):
    for number in range(2):
        verdict = bench.send(turns(f"{prose(1, tokens)}{number}", mark=MARK), system=SYSTEM)
    assert verdict.cause == cause


@pytest.mark.parametrize(("shared", "cause"), [(1300, None), (1600, "no_breakpoint")])
def test_two_long_blocks_must_share_half_to_count_as_a_repeat(bench, shared, cause):
    for seed in "ab":
        verdict = bench.send(turns(prose("document", shared) + prose(seed, 3000 - shared)))
    assert verdict.cause == cause


# How much of a text is kept


def noise(seed, size):
    return random.Random(seed).randbytes(size).replace(b"\n", b" ")


def spoiled(original, *places):
    changed = bytearray(original)
    for place in places:
        changed[place] ^= 1
    return bytes(changed)


def kept(before, after):
    old, new = (Block("system", None, len(each), hash(each), text=each) for each in (before, after))
    return likeness.share_kept(old, new)


@pytest.mark.parametrize(("size", "lost"), [(1600, 100), (64, 8)])
def test_a_change_loses_a_sixteenth_of_a_text_and_at_least_8_bytes(size, lost):
    before = noise(1, size)
    assert kept(before, spoiled(before, 0)) == 1 - lost / size


@pytest.mark.parametrize(("moved_by", "is_kept"), [(256, True), (257, False)])
def test_a_piece_is_found_256_bytes_from_its_place(moved_by, is_kept):
    before = noise(1, 1600)
    assert bool(kept(before, noise(2, moved_by) + before[:-moved_by])) == is_kept


@pytest.mark.parametrize(("added", "share"), [(300, 1), (301, 0)])
def test_a_short_text_may_double_and_grow_by_100_bytes_more(added, share):
    before = noise(1, 200)
    assert kept(before, before + noise(2, added)) == share


def sketched(content):
    return Block("user", None, len(content), hash(content), likeness.sketch_of(content, len(content)))


@pytest.mark.parametrize(("size", "pieces"), [(3071, 23), (3072, 12)])
def test_a_sketch_has_fewer_than_24_pieces_from_either_end(size, pieces):
    assert len(sketched(noise(1, size)).sketch) == 2 * pieces


def test_texts_with_one_changed_byte_differ_by_a_line_of_60():
    before = noise(1, 2048)
    assert likeness.shared_bytes(sketched(before), sketched(spoiled(before, 1000))) == 2048 - 60


# The simulator against the counters


def call_of(*blocks, total, read=0, cached=0, tools=(), output=0, is_measured=True, after=None):
    messages, offered = after.prompt.messages if after else EMPTY, EMPTY
    for block in blocks:
        messages = messages.extend(block)
    for block in tools:
        offered = offered.extend(block)
    prompt = Prompt(offered, EMPTY, messages, (), CacheParameters({}))
    return PromptCall(prompt, 0, 0, 0, total, read, cached, output, is_measured)


def block(kind, size_bytes):
    return Block(kind, None, size_bytes, hash((kind, size_bytes)))


def test_the_slack_between_a_real_read_and_a_simulated_one():
    call = call_of(total=10_000, read=9000, cached=9000)
    assert [calibration.read_more_than(call, each) for each in (8790, 8810)] == [True, False]
    assert [calibration.read_less_than(call, each) for each in (9950, 10_050)] == [False, True]


def test_the_counters_lower_a_model_s_minimum():
    minimums = calibration.Minimums()
    assert minimums.of(0, "claude-haiku-4-5") == 4096
    minimums.note(call_of(total=2000, cached=2000))
    assert minimums.of(0, "claude-haiku-4-5") == pytest.approx(1800)


# The sizes of blocks


@pytest.mark.parametrize(("kind", "hidden"), [("tool_definitions", 600), ("server_tool", 2600)])
def test_what_the_api_adds_for_tools_goes_to_the_tools(kind, hidden):
    offered, question = block(kind, 400), block("user", 400)
    BlockSizes().measure(call_of(question, tools=[offered], total=10_000), None)
    assert offered.tokens - question.tokens == pytest.approx(hidden)


@pytest.mark.parametrize(("output", "is_its_size"), [(30, False), (36, True), (290, True), (310, False)])
def test_a_reply_is_as_long_as_its_output_if_that_is_plausible(output, is_its_size):
    sizes, reply = BlockSizes(), block("assistant", 400)
    first = call_of(block("user", 4000), total=1000, output=output)
    sizes.measure(first, None)
    sizes.measure(call_of(reply, block("user", 800), total=1600, after=first), first)
    assert (reply.tokens == output) == is_its_size


def test_one_short_block_moves_the_usual_rate_halfway():
    sizes = BlockSizes()
    sizes.measure(call_of(block("user", 200), total=150), None)
    assert sizes.tokens_per_byte == pytest.approx(0.5)


def test_a_block_that_the_counters_leave_nothing_for_keeps_a_size():
    system = block("system", 4000)
    BlockSizes().measure(call_of(system, total=1), None)
    assert system.tokens == pytest.approx(50)
