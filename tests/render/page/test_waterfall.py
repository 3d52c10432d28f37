"""A trace's waterfall: its axis, its zoom, and what its bars show."""

import itertools

import pytest
from playwright.sync_api import expect

from otel_claude_agent.spans import names
from tests.support.page import figures, numbers
from tests.support.saved import Saved, agent_run, miss

SHARES = """bar => {
    const [own, axis] = [bar, bar.parentElement].map(each => each.getBoundingClientRect());
    return [own.left, own.right].map(x => (x - axis.left) / axis.width);
}"""


def retried_request():
    """Ten seconds: two of waiting to retry, one more to the first chunk, two of reply, and four of a tool."""
    saved = Saved()
    root = saved.span("POST /rag", 0, 10_000, kind="SERVER")
    retry = (names.RETRY_EVENT, 1000, {names.RETRY_DELAY_MS: 2000, names.STATUS_CODE: 429})
    saved.chat(1000, 6000, root, {names.TIME_TO_FIRST_CHUNK: 3.0}, events=[retry])
    saved.tool("search", 6000, 10_000, root)
    return saved


def extent(tab, colour):
    return pytest.approx(tab.locator(f"#rows .timeline .{colour}").evaluate(SHARES), abs=0.01)


def ticks(tab):
    return tab.locator("#axis .tick").all_inner_texts()


@pytest.mark.parametrize(("width", "address"), [(1440, "#step=1"), (390, "#steps")])
def test_a_bar_shows_its_waits_against_the_axis(visit, page_of, width, address):
    tab = visit(page_of(retried_request()), address, width)
    assert extent(tab, "chat") == [0.1, 0.6]
    assert extent(tab, "retry") == [0.1, 0.3]
    assert extent(tab, "first-chunk") == [0.1, 0.4]
    assert extent(tab, "tool") == [0.6, 1]
    assert ticks(tab)[0] == "0"
    last = tab.locator("#axis .tick").last
    assert last.evaluate(SHARES)[0] == pytest.approx(int(last.inner_text().removesuffix("s")) / 10, abs=0.01)


def test_the_axis_zooms_by_button_by_dragging_and_by_the_wheel(visit, page_of):
    tab = visit(page_of(retried_request()), "#step=1")
    tab.click("#zoom-in")
    assert extent(tab, "chat") == [0, 1]
    tab.keyboard.press("0")
    axis = tab.locator("#axis").bounding_box()
    tab.mouse.move(axis["x"] + 0.1 * axis["width"], axis["y"] + 10)
    tab.mouse.down()
    tab.mouse.move(axis["x"] + 0.5 * axis["width"], axis["y"] + 10)
    tab.mouse.up()
    assert extent(tab, "retry") == [0, 0.5]
    tab.keyboard.down("Control")
    tab.mouse.wheel(0, 100)
    expect(tab.locator("#axis")).to_contain_text("6s")
    assert extent(tab, "retry") == [1 / 8, 3 / 8]


def test_a_traces_panel_says_where_its_time_went(visit, page_of):
    tab = visit(page_of(retried_request()), "#steps")
    tab.click("#rows .title:text('POST /rag')")
    expect(tab.locator("#panel-split .legend span")).to_have_text(
        ["Model 3.0s (30%)", "Tools 4.0s (40%)", "Waiting to retry 2.0s (20%)", "The rest 1.0s (10%)"]
    )


def test_traces_are_told_apart_and_ranked_by_time_or_cost(visit, page_of):
    saved = retried_request()
    saved.chat(20_000, 21_000, cost=1.0)
    saved.chat(30_000, 50_000, cost=0.0001)
    tab = visit(page_of(saved), "#steps")
    expect(tab.locator("#rows .row.root")).to_have_count(3)
    guides = tab.locator("#rows .guides").evaluate_all("all => all.map(each => each.offsetWidth > 0)")
    assert guides == [False, True, True, False, False]
    for order, expected in (("slowest-traces", [4, 1, 2, 3]), ("costliest-traces", [3, 1, 2, 4])):
        tab.select_option("#order", order)
        assert numbers(tab) == expected


def test_a_trace_whose_root_is_missing_gets_a_row_of_its_own(visit, page_of):
    saved = Saved()
    unsaved = Saved().span("GET /", 0, 30)
    saved.chat(0, 10, unsaved)
    saved.chat(20, 30, unsaved)
    tab = visit(page_of(saved), "#steps")
    tab.click("#rows .title:text('Trace')")
    tab.reload()
    assert figures(tab, "#detail .figures")["Model calls"] == "2"


def test_misses_have_their_own_colour_and_are_counted_where_they_crowd(visit, page_of):
    saved = Saved()
    for call in range(300):
        saved.chat(call, call + 1, more=miss("expired", 0.01) if 100 <= call < 123 else {})
    saved.chat(400, 401, error="overloaded")
    tab = visit(page_of(saved))
    marks = tab.locator("#overview-chart svg .mark")
    edges = marks.evaluate_all("all => all.map(each => each.getBBox().x)")
    assert all(right - left > 25 for left, right in itertools.pairwise(edges))
    assert sum(map(int, tab.locator("#overview-chart svg .mark + text").all_text_contents())) == 23
    colour = marks.first.evaluate("mark => getComputedStyle(mark).fill")
    tab.keyboard.press("f")
    assert colour != tab.locator("#rows .tag.error").evaluate("tag => getComputedStyle(tag).color")


@pytest.mark.parametrize(("order", "column"), [("time", "time"), ("result", "in"), ("cost", "cost")])
def test_a_narrow_list_shows_the_whole_figure_that_it_is_sorted_by(visit, page_of, order, column):
    saved = agent_run()
    saved.chat(5000, 4_000_000, cost=1234.5, tokens=(987_654, 1))
    tab = visit(page_of(saved), f"#steps&order={order}", 390)
    cells = tab.locator(f"#rows .{column}")
    expect(cells.first).to_be_visible()
    is_cut = "cell => cell.scrollWidth > cell.clientWidth || cell.getBoundingClientRect().right > 390"
    assert cells.evaluate_all(f"all => all.filter({is_cut}).length") == 0


def test_a_narrow_panel_names_the_subagent(visit, page_of):
    tab = visit(page_of(agent_run()), "#step=7", 390)
    assert figures(tab, "#detail .figures")["Agent"] == "helper run_query"
