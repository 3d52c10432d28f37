"""Folding, the keyboard, the history and the themes, on made-up spans."""

import json

import pytest
from playwright.sync_api import expect

from otel_claude_agent.render.page import steps, stores
from otel_claude_agent.spans import names
from tests.support.page import numbers
from tests.support.saved import Saved, agent_run

CHOSEN = "#rows [aria-selected=true] .number"


def test_a_trace_folds(visit, page_of):
    tab = visit(page_of(agent_run()), "#steps")
    expect(tab.locator("#rows .row")).to_have_count(8)
    tab.locator("#rows .row", has_text="Task").locator(".twisty").click()
    assert numbers(tab) == [1, 2, 3, 8]
    expect(tab.locator("#detail")).to_be_hidden()
    tab.click("text=Unfold all")
    tab.click("text=Fold all")
    assert numbers(tab) == [1]
    tab.keyboard.press("f")
    assert numbers(tab) == [*range(1, 9)]


def test_a_filter_keeps_what_is_above_a_match(visit, page_of):
    tab = visit(page_of(agent_run()), "#steps")
    tab.select_option("#only", "error")
    assert numbers(tab) == [1, 3, 4, 7]
    expect(tab.locator("#count")).to_have_text("1 of 8 steps")
    tab.fill("#find", "nothing like it")
    expect(tab.locator("#rows")).to_have_text("No step matches.")
    tab.click("#clear")
    tab.fill("#find", "#8")
    assert numbers(tab) == [1, 8]


def test_a_conversation_opens_with_its_steps_alone_and_the_address_keeps_it(visit, page_of):
    saved = agent_run()
    saved.chat(5000, 6000, more={names.CONVERSATION_ID: "a&b #2"})
    tab = visit(page_of(saved))
    tab.get_by_role("link", name="a&b #2").click()
    tab.click("#rows .row")
    tab.reload()
    expect(tab.locator("#detail h2")).to_contain_text("Step 9")
    assert numbers(tab) == [9]


def test_the_keyboard_alone_reaches_everything(visit, page_of):
    tab = visit(page_of(agent_run()))
    press = tab.keyboard.press
    press("s")
    expect(tab.locator("#tree")).to_be_focused()
    for key in ("ArrowDown", "j", "j", "ArrowLeft"):
        press(key)
    assert numbers(tab) == [1, 2, 3, 8]
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        press(key)
    expect(tab.locator("#detail h2")).to_have_text("Step 4 · helper run_query")
    press("m")
    expect(tab.locator("#detail .notice")).to_contain_text("system[0] changed at character 1,204")
    press("Tab")
    press("Enter")
    expect(tab.locator(CHOSEN)).to_have_text("7")
    expect(tab.locator("#previous")).to_be_focused()
    press("Escape")
    expect(tab.locator("#detail")).to_be_hidden()
    press("/")
    tab.keyboard.type("model")
    press("Enter")
    expect(tab.locator(CHOSEN)).to_have_text("5")
    tab.click("#clear")
    press("o")
    tab.focus("#overview-chart svg:visible")
    press("End")
    press("Enter")
    expect(tab.locator("#detail h2")).to_contain_text("Step 8")


def test_in_a_narrow_window_a_step_takes_the_place_of_the_list(visit, page_of):
    tab = visit(page_of(agent_run()), "#steps")
    tab.set_viewport_size({"width": 380, "height": 700})
    tab.click("#rows .title:text('Task')")
    expect(tab.locator("#tree")).to_be_hidden()
    tab.click("#next")
    tab.click("#close")
    expect(tab.locator(CHOSEN)).to_have_text("4")
    expect(tab.locator("#tree")).to_be_focused()


def test_the_theme_follows_the_system_until_it_is_switched(visit, page_of):
    tab = visit(page_of(agent_run()))

    def is_dark():
        colour = tab.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").partition(",")[0]) < 128

    assert not is_dark()
    tab.emulate_media(color_scheme="dark")
    assert is_dark()
    tab.click("#theme")
    assert not is_dark()
    tab.reload()
    assert not is_dark()


def test_a_page_that_is_full_says_what_it_leaves_out(visit, page_of, monkeypatch):
    monkeypatch.setattr(steps, "MAX_STEPS", 6)
    monkeypatch.setattr(stores, "MAX_CONTENT_CHARACTERS", 5)
    saved = agent_run()
    saved.chat(5000, 5001, cost=0.0001)
    tab = visit(page_of(saved, "--include-content"))
    expect(tab.locator("#summary")).to_contain_text("totals have 6 of 9 steps")
    expect(tab.locator("#summary")).to_contain_text("Content beyond")
    expect(tab.locator("#tiles")).to_contain_text("Model calls4")
    tab.click("#misses a")
    expect(tab.locator("#message")).to_have_text("This page has no step 8.")


def test_a_step_without_its_details_still_has_its_row_and_its_figures(visit, page_of, monkeypatch):
    monkeypatch.setattr(steps, "MAX_DETAILED_STEPS", 9)
    saved = agent_run()
    saved.chat(5000, 5001, cost=0.002)
    saved.chat(6000, 6001, cost=0.001, error="overloaded")
    tab = visit(page_of(saved))
    expect(tab.locator("#summary")).to_contain_text("are here for 9 of 10 steps")
    tab.goto(tab.url + "#step=9")
    expect(tab.locator("#detail")).to_contain_text("Cost$0.0020")
    expect(tab.locator("#detail")).to_contain_text("no room for this step's attributes")
    tab.keyboard.press("j")
    expect(tab.locator("#panel-attributes")).to_be_visible()


@pytest.mark.parametrize("kind", ["span", "tool", "unpriced", "bare", "no input"])
def test_a_run_with_little_in_it_still_opens(visit, page_of, kind):
    saved = Saved()
    {
        "span": lambda: saved.span("GET /", 0, 0),
        "tool": lambda: saved.tool("search", 0, 1),
        "unpriced": lambda: saved.chat(0, 1, model="unheard-of", cost=None),
        "no input": lambda: saved.chat(0, 1, tokens=(0, 0), cost=2.5),
        "bare": lambda: saved.span("chat", 0, 1, attributes={names.OPERATION: names.CHAT}),
    }[kind]()
    tab = visit(page_of(saved))
    expect(tab.locator("#tiles")).not_to_contain_text("$0")
    tab.keyboard.press("s")
    tab.click("#rows .row")
    expect(tab.locator("#detail .figures")).to_contain_text("Started")


@pytest.mark.parametrize(("count", "removed"), [(None, 0), (3, 0), (1, 1)], ids=["agent", "cut", "dropped"])
def test_a_message_that_the_span_lacks_is_not_called_removed(visit, page_of, count, removed):
    saved = Saved()
    for start, role, known in ((0, "user", 1), (10, "tool", count)):
        message = {"role": role, "parts": [{"type": "text", "content": f"from the {role}"}]}
        content = {names.CONVERSATION_ID: "talk", names.INPUT_MESSAGES: json.dumps([message])}
        saved.chat(start, start + 5, more=content | ({names.MESSAGE_COUNT: known} if known else {}))
    tab = visit(page_of(saved, "--include-content"), "#step=2")
    expect(tab.locator("#panel-change .piece.added pre")).to_have_text("from the tool")
    expect(tab.locator("#panel-change .piece.removed")).to_have_count(removed)


def test_an_agent_lists_its_costliest_calls(visit, page_of):
    tab = visit(page_of(agent_run()), "#step=3")
    tab.locator("#panel-costliest").get_by_role("link").click()
    expect(tab.locator(CHOSEN)).to_have_text("5")
