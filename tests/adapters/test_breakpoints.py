"""Workloads against the scripted cache: what is written, what is read, and whether `report` has a fix."""

import json
import random

import pytest

import otel_claude_agent as oca
from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply, text, tool_use
from tests.support.adapters import MODEL, handbook, tool_results


def prose(seed, tokens):
    draw = random.Random(seed)
    return " ".join(f"{draw.getrandbits(28):07x}" for _ in range(tokens // 2))


def ask(model, *blocks):
    return model.chat([{"role": "user", "content": list(map(text, blocks))}]).usage


def short_questions(make):
    model = make(system=handbook(8000))
    return [ask(model, f"Question {number}?") for number in range(30)]


def texts_sent_once(make):
    model = make(system=handbook(8000))
    return [ask(model, prose(number, 4000)) for number in range(30)]


def documents_sent_once(make):
    model = make()
    return [ask(model, prose(number, 4000), "Summarise it.") for number in range(30)]


def one_document(make):
    model = make(system="Be brief.")
    return [ask(model, prose(0, 4000), f"Question {number}?") for number in range(30)]


def examples_and_a_new_text(make):
    model = make()
    examples = [{"role": role, "content": prose(role, 1500)} for role in ("user", "assistant")]
    return [model.chat([*examples, {"role": "user", "content": prose(n, 2000)}]).usage for n in range(30)]


def chats_at_once(make):
    model, usages = make(system=handbook(2000)), []
    histories = [[] for _ in range(4)]
    for turn in range(8):
        for number, history in enumerate(histories):
            history.append({"role": "user", "content": prose(f"{number} {turn}", 500)})
            reply = model.chat(history)
            history += reply.messages
            usages.append(reply.usage)
    return usages


def tool_loops(make):
    pages = iter(range(1000))

    def read_page() -> str:
        return prose(next(pages), 1000)

    model = make(system=handbook(2000), tools=[read_page])
    return [ask(model, f"Read book {number}.") for number in range(5)]


WORKLOADS = [
    *(short_questions, texts_sent_once, documents_sent_once, one_document),
    *(examples_and_a_new_text, chats_at_once, tool_loops),
]

pytestmark = pytest.mark.parametrize("kind", ["api"])


@pytest.fixture(autouse=True)
def answers(api):
    def respond(request):
        reads_on = request.body.get("tools") and len(tool_results(request)) < 6
        return Reply(tool_use("read_page")) if reads_on else "Yes."

    api.responder = respond


@pytest.mark.parametrize("workload", WORKLOADS)
def test_report_finds_nothing_to_fix(make, shell, workload):
    with oca.configure(save=shell.folder / "run.jsonl"):
        workload(make)
    report = json.loads(shell.otel_claude("report", "--json", "run.jsonl").stdout)
    assert report["summary"]["modelCalls"] >= 30
    assert report["fixes"] == []


@pytest.mark.parametrize(
    ("workload", "read"), [(texts_sent_once, 8000), (documents_sent_once, 0), (examples_and_a_new_text, 2900)]
)
def test_a_text_that_is_sent_once_is_soon_not_written(make, workload, read):
    later = workload(make)[3:]
    assert {usage.cache_write_tokens for usage in later} == {0}
    assert min(usage.cache_read_tokens for usage in later) >= read


def test_a_document_is_read_from_its_second_question_on(make):
    assert min(usage.cache_read_tokens for usage in one_document(make)[1:]) >= 4000


def test_documents_drawn_at_random_cost_little_more_than_with_foresight(make):
    model, draw = make(system=handbook(2000)), random.Random(1)
    drawn = [draw.randrange(20) for _ in range(120)]
    usages = [ask(model, prose(each, 4000), "Why?" + "?" * number) for number, each in enumerate(drawn)]
    paid = sum(
        each.fresh_tokens + 1.25 * each.cache_write_tokens + 0.1 * each.cache_read_tokens for each in usages
    )
    first_sendings = 2000 + 4000 * len(set(drawn))
    best = 1.25 * first_sendings + 0.1 * (6000 * len(drawn) - first_sendings)
    assert paid < 1.2 * best


def test_a_document_that_repeats_among_others_is_cached_all_the_same(make):
    model = make()
    for number in range(10):
        ask(model, prose(number, 4000), "Summarise it.")
    usages = [ask(model, prose("again", 4000), f"Question {number}?") for number in range(3)]
    assert [usage.cache_read_tokens >= 4000 for usage in usages] == [False, False, True]


@pytest.mark.parametrize(
    ("model", "minimum"), [("claude-opus-5", 512), (MODEL, 1024), ("claude-haiku-4-5", 4096)]
)
def test_no_marker_is_below_the_models_minimum(make, api, spans, model, minimum):
    api.cache.minimum_tokens = minimum
    for tokens, is_marked in ((minimum - 64, False), (minimum + 64, True)):
        adapter = make(model=model, system=handbook(tokens))
        for question in ("One?", "Two?"):
            ask(adapter, question)
            assert ("cache_control" in json.dumps(api.requests[-1].body)) is is_marked
    assert [chat.attributes.get(names.CACHE_CAUSE) for chat in spans.chats].count("too_short") == 0


def test_the_counters_correct_an_estimate_that_was_too_low(make, api):
    api.cache.count_tokens = lambda block: len(block.get("text", "")) // 2
    model = make(system=handbook(800))
    assert [ask(model, f"Question {number}?").cache_read_tokens for number in range(3)] == [0, 0, 1600]
