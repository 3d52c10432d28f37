"""The overview: the on-call answers, the fixes, and that its figures are the terminal's."""

import re
from datetime import UTC, timedelta
from importlib.resources import files

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from playwright.sync_api import expect

from otel_claude_agent.core import wording
from otel_claude_agent.spans import names
from otel_claude_agent.spans.gaps import Gap
from tests.support import service
from tests.support.page import chips, figures, table_rows
from tests.support.saved import Saved, agent_run
from tests.support.transcripts import Transcript


@pytest.fixture
def three_days():
    return service.Service().three_days(every=timedelta(hours=6))


def test_it_leads_with_what_needs_attention_and_has_the_terminals_rows(visit, page_of, cli, three_days):
    path = page_of(three_days, "--by", "customer")
    tab = visit(path)
    printed = " ".join(cli("report", path.with_name("run.jsonl"), "--by", "customer", "--top", 5).out.split())
    sections = tab.locator("#summary section:visible").evaluate_all("all => all.map(each => each.id)")
    assert sections[:2] == ["attention", "by-1"]
    assert "conversations" not in sections
    assert tab.inner_text("#by-1").count("By customer") == 1
    alerts = tab.locator("#attention li").all_inner_texts()
    assert len(alerts) == 3
    assert [alert for alert in alerts if " ".join(alert.split()) not in printed] == []
    for name in ("by-1", "latency-by-1", "peaks-by-1", "errors", "limits", "latency", "tools", "slowest"):
        rows = [" ".join(row) for row in table_rows(tab, f"#{name}") if not row[0].endswith(" more")]
        assert rows
        assert [row for row in rows if row not in printed] == []
    assert " · ".join(tab.locator("#time .legend span").all_inner_texts()) in printed


def test_a_filters_totals_are_those_of_the_command(visit, page_of, report, three_days):
    path = page_of(three_days, "--by", "customer,day")
    tab = visit(path)
    tab.click("#by-1 >> text=globex, 2027-01-02")
    found = report(path.with_name("run.jsonl"), "--where", "customer=globex", "--where", "day=2027-01-02")
    summary = found["summary"]
    assert figures(tab, "#totals") == {
        "Cost": wording.dollars(summary["costUsd"]),
        "Tokens in": f"{summary['tokensIn']:,}",
        "Cache hit rate": "0%",
        "Model calls": str(summary["modelCalls"]),
        "Tool calls": str(summary["toolCalls"]),
        "Latency, p95": wording.duration(found["latency"][0]["p95Ms"]),
        "Duration": wording.duration(summary["totalDurationMs"]),
    }
    expect(tab.locator("#totals")).to_contain_text("2 failed · 20 retries")


def test_the_charts_over_time_show_the_burst_and_a_click_filters_by_its_hour(visit, page_of, three_days):
    tab = visit(page_of(three_days))
    tab.locator("#latency-chart svg").press("End")
    expect(tab.locator("#latency-chart .tip")).to_contain_text(re.compile(r"tools p951\d\.\ds"))
    tab.hover("#cost-chart svg .mark")
    expect(tab.locator("#cost-chart .tip")).to_contain_text(re.compile("2027-01-02 14:00.*Failed2Retries20"))
    tab.click("#cost-chart svg .mark")
    assert chips(tab) == ["since 2027-01-02 14:00:00", "until 2027-01-02 15:00:00"]
    assert service.BURST.astimezone(UTC).strftime("since=%Y-%m-%dT%H") in tab.url
    assert int(figures(tab, "#totals")["Tool calls"]) == service.BURST_REQUESTS - service.FAILED_REQUESTS + 1


def test_every_row_of_every_table_finds_some_steps(visit, page_of, three_days):
    tab = visit(page_of(three_days, "--by", "hour", "--top", "2"))
    counts = """links => links.map(link => {
        link.click();
        return [link.hash, document.getElementById("count").textContent];
    })"""
    found = dict(tab.locator(".ranking tbody:not([hidden]) a").evaluate_all(counts))
    assert len(found) > 10
    assert [address for address, count in found.items() if not re.match(r"[1-9]\d* of ", count)] == []


def test_a_short_healthy_run_has_no_chart_over_time_and_no_table_that_says_nothing(visit, page_of):
    saved = Saved()
    saved.chat(0, 1000)
    tab = visit(page_of(saved))
    sections = tab.locator("#summary section:visible").evaluate_all("all => all.map(each => each.id)")
    assert sections == ["fixes", "parts", "context", "time", "latency"]
    expect(tab.locator("#summary")).not_to_contain_text("No span describes")


def test_every_kind_of_failure_has_a_row(visit, page_of):
    saved = Saved()
    for start, name in enumerate("abcde"):
        saved.tool(name, start, start + 1, error="broken")
    tab = visit(page_of(saved))
    assert [row[0] for row in table_rows(tab, "#failures")] == [f"{name}: tool_error" for name in "abcde"]
    tab.click("#failures >> text=e: tool_error")
    expect(tab.locator("#count")).to_have_text("1 of 5 steps")


def test_nothing_to_fix_is_not_said_of_calls_without_a_price(visit, page_of):
    saved = Saved()
    saved.chat(0, 1, model="unheard-of", cost=None)
    expect(visit(page_of(saved)).locator("#fixes")).to_contain_text("could not be judged")


def test_a_gap_in_the_run_shows_in_the_cost_also_under_a_filter(visit, page_of):
    saved = agent_run()
    gap = Gap("2 spans that were lost").as_step("run")
    saved.span(gap.name, 0, 0, attributes=gap.attributes)
    tab = visit(page_of(saved), "#overview&only=chat")
    expect(tab.locator("#summary .notice")).to_contain_text("its totals leave out 2 spans that were lost")
    assert figures(tab, "#tiles")["Cost"] == "$0.0100+"


def test_a_transcripts_cheaper_lifetime_is_named(visit, page_of):
    session = Transcript()
    for turn in range(6):
        session.second += 600
        session.ask()
        session.answer(0, 50_000 + 100 * turn)
    expect(visit(page_of(session)).locator("#context")).to_contain_text("The 1-hour lifetime is cheaper")


def test_a_what_if_stands_apart_from_the_fixes_and_links_to_its_step(visit, page_of, report):
    saved = Saved()
    for call in range(60):
        more = {names.STOP_REASON: "end_turn", names.REASONING_TOKENS: 3990, names.CODE_FILE: "app.py"}
        saved.chat(1000 * call, 1000 * call + 900, more=more, tokens=(100, 4000), cost=None)
    path = page_of(saved)
    what_ifs = report(path.with_name("run.jsonl"))["whatIfs"]
    tab = visit(path)
    assert what_ifs
    expect(tab.locator("#what-ifs li")).to_contain_text([each["check"] for each in what_ifs])
    expect(tab.locator("#what-ifs b")).to_contain_text([wording.money(each["savesUsd"]) for each in what_ifs])
    expect(tab.locator("#fixes li")).to_have_count(0)
    tab.locator("#what-ifs a").first.click()
    expect(tab.locator("#detail h2")).to_contain_text("Step 1 ")


def test_no_figure_of_the_overview_is_cut_in_a_narrow_window(visit, page_of, three_days):
    tab = visit(page_of(three_days, "--by", "customer"), width=390)
    is_cut = "each => each.scrollWidth > each.clientWidth || each.getBoundingClientRect().right > 380"
    assert tab.locator("#summary :is(dd, td)").evaluate_all(f"all => all.filter({is_cut}).length") == 0


@pytest.fixture(scope="module")
def written(browser):
    script = files("otel_claude_agent.render.page").joinpath("scripts/wording.js").read_text()
    each = "x => [dollars(x), duration(x), percent(x % 1)]"
    tab = browser.new_page()
    return lambda numbers: tab.evaluate(f"numbers => {{ {script}; return numbers.map({each}) }}", numbers)


HALVES = st.integers(0, 2**24).map(lambda count: count / 32)


@given(st.lists(st.floats(0, 1e10) | st.floats(0, 1) | HALVES, min_size=10))
@example([0.03125, 0.125, 2.5, 10.125, 1250.0, 59_950.0, 60_500.0, 0.00005, 0.005, 0.995, 999.5])
def test_the_scripts_write_figures_as_the_terminal_does(written, numbers):
    assert written(numbers) == [
        [wording.dollars(x), wording.duration(x), wording.percent(x % 1)] for x in numbers
    ]
