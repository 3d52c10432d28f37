"""A prompt's rows, which are worked out in stretches."""

from hypothesis import given
from hypothesis import strategies as st

from otel_claude_agent.analysis.prompt_rows import block_stretches, prompt_rows
from otel_claude_agent.cache.conversations import PromptCall
from otel_claude_agent.cache.prompt import EMPTY, MESSAGES, Block, Breakpoint, CacheParameters, Prompt
from otel_claude_agent.cache.rules import ONE_HOUR_NS


def sent(system, messages, read=0, cached=0, marked=()):
    """Each block is given as its tokens, which are its fingerprint too."""
    sections = []
    for sizes in (system, messages):
        prefix = EMPTY
        for size in sizes:
            prefix = prefix.extend(Block("user", None, size, size, tokens=size))
        sections.append(prefix)
    breakpoints = [Breakpoint(MESSAGES, sections[1].first(count), ONE_HOUR_NS) for count in marked]
    prompt = Prompt(EMPTY, *sections, breakpoints, CacheParameters({}))
    return PromptCall(prompt, 0, 0, 0, sum(system) + sum(messages), read, cached)


SIZES = st.lists(st.integers(1, 30), max_size=12)


@given(SIZES, SIZES.filter(bool), st.integers(0, 200), st.integers(0, 200), st.data())
def test_each_block_is_billed_as_its_middle_was(system, messages, read, written, data):
    marked = data.draw(st.integers(1, len(messages)))
    call = sent(system, messages, read, read + written, [marked])
    rows = prompt_rows(call, call)
    sizes = [*system, *messages]
    middles = [sum(sizes[:position]) + size / 2 for position, size in enumerate(sizes)]
    assert [row.tokens for row in rows] == sizes
    assert [row.billed_as for row in rows] == [
        "read" if middle < read else "written" if middle < read + written else "fresh" for middle in middles
    ]
    assert [row.location for row in rows if row.breakpoint] == [f"messages[{marked - 1}].content[0]"]


def test_each_block_has_its_status_against_the_request_before():
    rows = prompt_rows(sent([], [1, 3, 9, 4, 8]), sent([], [1, 2, 3, 4]))
    assert [row.status for row in rows] == ["same", "moved", "changed", "same", "new"]


def test_a_long_history_that_only_grew_is_a_few_stretches():
    history = [10] * 1000
    call = sent([], [*history, 1, 2], read=10_000, cached=10_003)
    assert len(list(block_stretches(call, sent([], history)))) == 4
