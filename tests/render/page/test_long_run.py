"""A real agent run of 500 steps, in Chromium."""

import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from otel_claude_agent.analysis.billed_run import BilledRun
from otel_claude_agent.core.wording import dollars
from otel_claude_agent.runs.reading import open_run
from tests.support.long_agent import LOOPS, LongAgent, otel_claude, prose, save_runs
from tests.support.page import figures, numbers

pytestmark = pytest.mark.xdist_group("long_run")

AGENT = LongAgent(250)


@pytest.fixture(scope="module")
def files(tmp_path_factory, browser):
    folder = tmp_path_factory.mktemp("long")
    saved, plain, full = (folder / name for name in ("run.jsonl", "plain.html", "full.html"))
    save_runs(saved, AGENT.turns)
    otel_claude(folder, "report", saved, "--html", plain)
    otel_claude(folder, "report", saved, "--html", full, "--include-content")
    return SimpleNamespace(saved=saved, plain=plain, full=full)


@pytest.fixture(scope="module")
def billed(files):
    return BilledRun.of(open_run([str(files.saved)], with_rates=True))


@pytest.fixture(scope="module")
def run(billed):
    return billed.run


def call_of(run, turn):
    return list(run.chats())[turn]


def test_one_click_finds_the_huge_result(visit, files, run):
    tab = visit(files.plain)
    expect(tab.locator("#parts tbody th").first).to_contain_text("dump_table")
    tab.click("#findings li:has(.large) a")
    expect(tab.locator("#detail h2")).to_contain_text(f"Step {call_of(run, AGENT.huge_turn + 1).number} ")
    expect(tab.locator(".pointed")).to_contain_text("result of dump_table")
    expect(tab.locator(".pointed")).to_be_in_viewport()
    tokens = int(tab.locator(".pointed td").nth(2).inner_text().replace(",", ""))
    assert tokens == pytest.approx(len(prose("0 {'table': 'invoices'}", 56 * AGENT.turns)) / 4, rel=0.05)


def test_one_click_finds_the_loop_and_its_step_is_the_terminals(visit, files, cli):
    tab = visit(files.plain)
    [step] = re.findall(r"same arguments, (from step \d+)", cli("report", files.saved).out)
    expect(tab.locator("#findings li:has(.loop) small").first).to_have_text(step)
    tab.get_by_text(f"job_status was called {LOOPS} times").click()
    expect(tab.locator("#rows .title", has_text="job_status")).to_have_count(LOOPS)


def test_one_click_finds_the_miss_and_the_word_that_caused_it(visit, files, run):
    tab = visit(files.full)
    expect(tab.locator("#fixes li a")).to_have_text(f"See step {call_of(run, AGENT.miss_turn).number}")
    expect(tab.locator("#fixes li")).to_contain_text("Bill after $")
    tab.click("#misses a")
    expect(tab.locator("#detail h2")).to_contain_text(f"Step {call_of(run, AGENT.miss_turn).number} ")
    expect(tab.locator(".pointed")).to_contain_text(re.compile(r"system\[0\].*changed"))
    expect(tab.locator("#panel-change del")).to_have_text("planning")
    expect(tab.locator("#panel-change ins")).to_have_text("editing")
    expect(tab.locator("#panel-change .piece.added")).to_have_count(3)
    tab.go_back()
    expect(tab.locator("#misses")).to_be_visible()


@pytest.mark.parametrize("width", [1400, 380])
def test_the_chart_marks_the_miss_and_opens_it(visit, files, run, width):
    tab = visit(files.plain)
    tab.set_viewport_size({"width": width, "height": 900})
    tab.reload()
    expect(tab.locator("#overview-chart svg .read, #overview-chart svg .written")).to_have_count(2)
    tab.hover("#overview-chart svg .miss")
    expect(tab.locator("#overview-chart .tip")).to_contain_text("system[0] changed")
    tab.click("#overview-chart svg .miss")
    expect(tab.locator("#detail h2")).to_contain_text(f"Step {call_of(run, AGENT.miss_turn).number} ")


@pytest.mark.parametrize("turn", [1, AGENT.huge_turn + 1, AGENT.miss_turn])
def test_a_prompts_blocks_are_those_of_the_bill(visit, files, billed, run, turn):
    node = call_of(run, turn)
    tab = visit(files.plain, f"#step={node.number}")
    while (folded := tab.locator(".blocks .more")).count():
        folded.first.click()
    rows = tab.locator(".blocks tbody tr").evaluate_all(
        "rows => rows.map(r => [...r.cells].map(c => c.innerText))"
    )
    for row, block in zip(rows, billed.bill.blocks_of(node.call, node.call.previous), strict=True):
        place, name, tokens, billed_as, status = row
        assert (place, billed_as, status or "same") == (block.location, block.billed_as, block.status)
        assert int(tokens.replace(",", "")) == pytest.approx(block.tokens, abs=1)
        assert name.endswith(f"breakpoint {block.breakpoint}") == bool(block.breakpoint)


def test_content_is_there_only_when_asked_for_and_then_once(files):
    plain, full = files.plain.read_text(), files.full.read_text()
    # Past the start of a text, which a row also has as its preview.
    for text in (
        prose("rules", 2500)[-200:],
        prose("0 {'table': 'invoices'}", 1000)[-200:],
        "total of invoice 0",
    ):
        assert text not in plain
        assert 1 <= full.count(text) <= (2 if text in prose("rules", 2500) else 1)  # It has two versions.
    assert len(full) < files.saved.stat().st_size / 20


def test_a_tool_call_has_what_its_result_cost_over_the_run(visit, files, billed, run):
    tab = visit(files.plain, f"#step={call_of(run, AGENT.huge_turn).number + 1}")
    [part] = [part for part in billed.bill.parts if (part.kind, part.name) == ("tool_result", "dump_table")]
    shown = figures(tab, "#detail .figures")
    assert (shown["Result's cost"], shown["Sent"]) == (dollars(part.cost_usd), f"{part.calls} times")


def test_the_results_of_a_tool_add_up_to_its_row(visit, files):
    tab = visit(files.plain)
    row = tab.locator("#parts tr", has_text="Results of read_file")
    cost = row.locator("[data-heading=Cost]").inner_text()
    row.click()
    assert figures(tab, "#totals")["Cost of the results"] == cost


def test_the_axis_fits_the_rows_in_sight_so_that_their_bars_can_be_told_apart(visit, files):
    tab = visit(files.plain, "#step=300")
    widest = "bars => Math.max(...bars.map(bar => bar.offsetWidth))"
    fitted = tab.locator("#rows .timeline .chat").evaluate_all(widest)
    tab.click("#zoom-whole")
    assert fitted > 10
    assert fitted > 3 * tab.locator("#rows .timeline .chat").evaluate_all(widest)


def test_every_message_can_be_read_whole(visit, files, run):
    tab = visit(files.full, f"#step={call_of(run, AGENT.huge_turn + 1).number}")
    tab.click("#panel-messages summary")
    tab.get_by_text("in between").click()
    # The tools, the system prompt, the question, and three pieces for each turn.
    expect(tab.locator("#panel-messages .piece")).to_have_count(3 + 3 * (AGENT.huge_turn + 1))
    result = tab.locator("#panel-messages pre").last
    result.get_by_role("button").click()
    assert result.text_content() == prose("0 {'table': 'invoices'}", 56 * AGENT.turns)


def test_the_list_holds_only_the_rows_in_sight_and_finds_and_sorts_among_all(visit, files, run):
    tab = visit(files.full, "#steps")
    tab.keyboard.press("End")
    expect(tab.locator("#rows .row").last).to_contain_text("The tax was rounded twice")
    assert tab.locator("#rows .row").count() < 60
    tab.select_option("#order", "result")
    expect(tab.locator("#rows .title").first).to_have_text("dump_table")
    tab.select_option("#order", "cost")
    assert numbers(tab)[:2] == [
        call_of(run, AGENT.huge_turn).number + 1,
        call_of(run, AGENT.miss_turn).number,
    ]
    tab.fill("#find", "ROUNDED twice")
    tab.keyboard.press("Enter")
    expect(tab.locator("#detail h2")).to_contain_text(f"Step {call_of(run, -1).number} ")


@pytest.mark.parametrize("address", ["", "#steps", "#step=400"])
def test_a_narrow_window_does_not_scroll_sideways(visit, files, address):
    tab = visit(files.full, address)
    tab.set_viewport_size({"width": 360, "height": 700})
    too_wide = (
        "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.id || each.tagName)"
    )
    assert tab.locator("html, header, main, aside, section, #tree").evaluate_all(too_wide) == []
