"""The script that compares two requests, run in Chromium."""

from functools import cache
from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st

SCRIPT = files("otel_claude_agent.render.page").joinpath("scripts/difference.js").read_text()
LISTS = st.lists(st.integers(0, 3), max_size=14)


@pytest.fixture(scope="module")
def compare(browser):
    tab = browser.new_page()

    def kept_items(before, after):
        runs = tab.evaluate(
            f"([before, after]) => {{ {SCRIPT}; return difference(before, after) }}", [before, after]
        )

        def without(*kinds):
            return [item for run in runs if run["kind"] not in kinds for item in run["items"]]

        assert (without("added"), without("removed")) == (before, after)
        return without("added", "removed")

    return kept_items


@given(LISTS, LISTS)
def test_it_keeps_as_much_as_can_be_kept(compare, before, after):
    @cache
    def longest(i, j):
        if i == len(before) or j == len(after):
            return 0
        return (
            1 + longest(i + 1, j + 1) if before[i] == after[j] else max(longest(i + 1, j), longest(i, j + 1))
        )

    assert len(compare(before, after)) == longest(0, 0)


def test_past_its_limit_it_keeps_the_common_start_and_end(compare):
    assert compare([1, *range(10, 1500), 3, 9, 2], [1, *range(2000, 3500), 3, 8, 2]) == [1, 2]
