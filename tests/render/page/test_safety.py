"""Other people's text stays text, and content stays out unless it is asked for."""

import json
import stat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from otel_claude_agent.spans import names
from tests.support.saved import HOSTILE, Saved, agent_run

MARKUP = HOSTILE + "</script></style><!--<img src=x onerror=alert(1)>{{ 7 * 7 }}"
KEY = "sk-ant-api03-" + "k" * 40


def with_messages(saved, text):
    for start, question in ((5000, f"first {text}"), (6000, f"second {text}")):
        content = {
            names.CONVERSATION_ID: text,
            names.SYSTEM_INSTRUCTIONS: json.dumps([{"type": "text", "content": text}]),
            names.INPUT_MESSAGES: json.dumps(
                [{"role": text, "parts": [{"type": "text", "content": question}]}]
            ),
            names.OUTPUT_MESSAGES: json.dumps([{"role": "assistant", "parts": [{"type": text}]}]),
            f"claude_agent.label.{text}": text,
        }
        saved.chat(start, start + 500, more=content)
    return saved


def test_markup_in_any_text_makes_no_element(visit, page_of):
    def elements(text):
        tab = visit(page_of(with_messages(agent_run(text), text), "--include-content"), "#step=1")
        tab.click("#panel-attributes summary")
        found = []
        for number in range(1, 11):
            expect(tab.locator("#detail h2")).to_contain_text(f"Step {number} ")
            found.append(
                tab.evaluate("[...document.querySelectorAll(':not(svg *)')].map(each => each.tagName)")
            )
            tab.keyboard.press("j")
        tab.click("#panel-messages summary")
        expect(tab.locator("#panel-messages pre").first).to_be_visible()
        assert tab.locator("#panel-messages pre").first.text_content() == text.replace("\u202e", "\\u202e")
        return found

    assert elements(MARKUP) == elements("plain")


def test_a_result_cannot_turn_the_text_after_it_around(visit, page_of):
    saved = Saved()
    saved.tool("read", 0, 1, more={names.TOOL_RESULT: "paid \u202eto eve"})
    tab = visit(page_of(saved, "--include-content"), "#step=1")
    expect(tab.locator("#panel-content pre")).to_have_text("paid \\u202eto eve")
    assert "\u202e" not in tab.inner_text("body")


def test_the_policy_stops_a_script_a_style_and_a_fetch_that_got_into_the_file(visit, page_of):
    path = page_of(agent_run())
    foreign = (
        '<script>document.title = "ran"</script><style>h1 { display: none }</style><img src="absent.png">'
    )
    path.write_text(path.read_text().replace("<body>", f"<body>{foreign}"))
    tab = visit(path)
    assert tab.title() != "ran"
    expect(tab.locator("h1")).to_be_visible()
    assert sum("Content Security Policy" in each for each in visit.complaints) == 3
    visit.complaints.clear()


@pytest.mark.parametrize("scope", [names.SCOPE, "another.tracer"])
def test_content_under_any_name_needs_the_flag(page_of, scope):
    secrets = {name: f"private {name}" for name in (*names.CONTENT, "input.value", names.TOOL_DESCRIPTION)}
    saved = Saved(scope)
    event = ("exception", 1, {names.EXCEPTION_MESSAGE: "private event"})
    call = saved.chat(0, 9, more=secrets | {"authorization": KEY}, error="private error", events=[event])
    saved.tool("search", 1, 2, call, secrets)

    assert "private" not in page_of(saved).read_text()
    full = page_of(saved, "--include-content").read_text()
    assert [text for text in (*secrets.values(), "private event", "private error") if text not in full] == []
    assert KEY not in full


FIELDS = st.sampled_from(["role", "parts", "type", "content", "id", "name", "arguments", "response"])
KINDS = st.sampled_from(["text", "reasoning", "tool_call", "tool_call_response", "assistant"])
ANY_JSON = st.recursive(
    st.none() | st.integers(-9, 9) | st.text(max_size=5) | KINDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner, max_size=4),
)


@settings(max_examples=8)
@given(
    st.lists(st.fixed_dictionaries(dict.fromkeys(sorted(names.CONTENT), ANY_JSON)), min_size=4, max_size=4)
)
def test_content_of_any_shape_opens(visit, page_of, contents):
    saved = Saved("another.tracer")
    for start, content in enumerate(contents):
        attributes = {name: json.dumps(value) for name, value in content.items()} | {
            names.CONVERSATION_ID: "talk"
        }
        saved.tool("search", start, start + 0.5, saved.chat(start, start + 0.1, more=attributes), attributes)
    tab = visit(page_of(saved, "--include-content"), "#step=1")
    for step in range(1, 9):
        tab.evaluate(f"location.hash = '#step={step}'")
        expect(tab.locator("#detail h2")).to_contain_text(f"Step {step} · ")
        tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    tab.close()


def test_only_its_owner_can_read_the_page(page_of):
    assert stat.S_IMODE(page_of(agent_run()).stat().st_mode) == 0o600


def test_only_its_owner_can_read_a_page_that_replaces_another(cli, file, tmp_path):
    (page := tmp_path / "page.html").write_text("<p>An older page")
    page.chmod(0o644)
    assert cli("report", agent_run().write(file), "--html", page).status == 0
    assert stat.S_IMODE(page.stat().st_mode) == 0o600


def test_the_page_is_never_written_over_a_saved_run(cli, file, tmp_path):
    before = agent_run().write(file).read_text()
    done = cli("report", "--html", file, agent_run().write(tmp_path / "second.jsonl"))
    assert (done.status, file.read_text()) == (2, before)
    assert "cannot write" in cli("report", file, "--html", tmp_path / "absent" / "page.html").err
