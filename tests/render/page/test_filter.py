"""The one filter: what sets it, what follows it, and that it lasts."""

import pytest
from playwright.sync_api import expect

from otel_claude_agent.spans import names
from tests.support.page import chips, figures, numbers, table_rows
from tests.support.saved import Saved, agent_run
from tests.support.tool_loop import tool_loop

CUSTOMER = names.LABEL_PREFIX + "customer"


def customers(*values):
    saved = Saved()
    for number, value in enumerate(values, 1):
        saved.chat(10 * number, 10 * number + 5, more={CUSTOMER: value} if value else {}, cost=number / 100)
    return saved


def test_a_row_gives_its_own_steps_and_their_total(visit, page_of):
    tab = visit(page_of(customers("globex", "globex-eu", "1", "globex", "a&b=#2", None), "--by", "customer"))
    expected = {"globex": ([1, 4], "$0.0500"), "1": ([3], "$0.0300"), "a&b=#2": ([5], "$0.0500")}
    for customer, (its_steps, cost) in (expected | {"(none)": ([6], "$0.0600")}).items():
        tab.locator("#by-1").get_by_role("link", name=customer, exact=True).click()
        tab.reload()
        assert (numbers(tab), figures(tab, "#totals")["Cost"]) == (its_steps, cost)
        assert chips(tab) == [f"customer = {customer}"]
        tab.keyboard.press("o")
        assert figures(tab, "#tiles")["Cost"] == cost
    expect(tab.locator("#by-1")).to_contain_text("29% of the cost has no value for customer")


def test_the_whole_value_of_a_label_finds_only_that_value(visit, page_of):
    tab = visit(page_of(customers("globex", "globex-eu", "1")), "#steps")
    for words, found in (("globex", [1]), ("glob", [1, 2]), ("1", [3]), ("#1", [1])):
        tab.fill("#find", words)
        assert numbers(tab) == found


def test_the_row_for_the_rest_opens(visit, page_of):
    tab = visit(page_of(customers(*"abcde"), "--by", "customer", "--top", "2"))
    assert [row[0] for row in table_rows(tab, "#by-1")] == ["e", "d", "3 more"]
    tab.click("#by-1 >> text=3 more")
    assert [row[0] for row in table_rows(tab, "#by-1")] == [*"edcba"]
    tab.locator("#by-1 tr:visible").last.locator("td").last.click()
    assert numbers(tab) == [1]


def test_a_model_and_an_agent_are_filters_and_the_chart_follows(visit, page_of):
    tab = visit(page_of(agent_run()))
    tab.click("#models >> text=model run_query")
    assert (figures(tab, "#totals")["Model calls"], figures(tab, "#totals")["Cost"]) == ("1", "$0.0010")
    expect(tab.locator("#steps-chart svg")).to_have_attribute("aria-valuemax", "1")
    tab.keyboard.press("o")
    tab.click("#agents >> text=(main agent)")
    assert (chips(tab), numbers(tab)) == (["agent = (main agent)"], [1, 2, 3, 8])
    expect(tab.locator("#steps-chart svg")).to_have_attribute("aria-valuemax", "2")


def test_a_tools_results_are_its_own_with_the_largest_first_also_from_parallel_calls(visit, page_of):
    turns = [[("search", 100), ("search", 900), ("search", 300)], [("search_all", 2000)]]
    tab = visit(page_of(tool_loop(turns)))
    tab.get_by_role("link", name="Results of search", exact=True).click()
    assert numbers(tab) == [4, 5, 3]
    tab.select_option("#order", "cost")
    assert numbers(tab) == [4, 5, 3]


def test_conditions_add_up_and_come_off_one_by_one(visit, page_of):
    tab = visit(page_of(agent_run()), "#step=6")
    tab.locator("#detail").get_by_role("button", name="helper run_query").click()
    tab.select_option("#only", "error")
    expect(tab.locator("#count")).to_have_text("1 of 8 steps")
    tab.click(".chip:has-text('only')")
    expect(tab.locator("#count")).to_have_text("4 of 8 steps")
    tab.click("#clear")
    tab.select_option("#narrow", label="Task")
    assert chips(tab) == ["tool = Task"]


@pytest.mark.parametrize("words", ["no table", "helper"])
def test_a_failure_is_found_by_its_text_and_by_its_subagent(visit, page_of, words):
    tab = visit(page_of(agent_run(), "--include-content"), "#steps&only=error")
    tab.fill("#find", words)
    assert numbers(tab) == [1, 3, 4, 7]


def test_the_filter_outlasts_keys_links_and_views(visit, page_of):
    tab = visit(page_of(agent_run()), "#step=3&tool=Task")
    for action in (
        lambda: tab.click("#panel-costliest a"),
        lambda: tab.keyboard.press("m"),
        tab.reload,
        lambda: tab.click("#to-overview"),
        lambda: tab.click("#to-steps"),
    ):
        action()
        assert chips(tab) == ["tool = Task"]
        assert tab.url.endswith("&tool=Task")
    assert numbers(tab) == [1, 3]


def test_an_address_may_open_a_step_that_its_filter_hides(visit, page_of):
    tab = visit(page_of(agent_run()), "#step=2&only=error")
    expect(tab.locator("#detail")).to_contain_text("The filter hides this step")
    assert (chips(tab), numbers(tab)) == (["only = error"], [1, 3, 4, 7])


def test_a_new_order_starts_at_the_top(visit, page_of):
    tab = visit(page_of(customers(*"a" * 100)), "#step=50")
    tab.keyboard.press("Escape")
    tab.select_option("#order", "cost")
    assert numbers(tab)[0] == 100


def test_each_press_of_back_changes_something(visit, page_of):
    tab = visit(page_of(agent_run()), "#steps")
    for number in (2, 5, 8):
        tab.click(f"#rows .number:text-is('{number}')")
        tab.keyboard.press("Escape")
    for number in (8, 5, 2):
        tab.go_back()
        expect(tab.locator("#detail h2")).to_contain_text(f"Step {number} ")
        expect(tab.locator("#detail")).to_be_visible()
        tab.go_back()
        expect(tab.locator("#detail")).to_be_hidden()


def test_a_step_that_is_not_there_is_said_so_and_escape_leaves_the_search_box(visit, page_of):
    tab = visit(page_of(agent_run()), "#step=9999")
    expect(tab.locator("#message")).to_have_text("This page has no step 9999.")
    tab.fill("#find", "Task")
    tab.keyboard.press("Escape")
    expect(tab.locator("#tree")).to_be_focused()
    assert chips(tab) == ["find = Task"]
