import anthropic
import pytest

from tests.support.sdk_calls import QUESTION, needs_current_sdk

MARK = {"cache_control": {"type": "ephemeral"}}


def block(text, **marker):
    return {"type": "text", "text": text, **marker}


@pytest.fixture
def bill(api):
    """Gives the tokens that a request read from the cache and wrote to it."""
    api.responder = lambda request: "Hi"

    def ask(**request):
        usage = api.client().messages.create(**{**QUESTION, **request}).usage
        return usage.cache_read_input_tokens, usage.cache_creation_input_tokens

    return ask


def test_a_hit_needs_the_same_marked_prefix_model_and_time(api, bill):
    system = [block("x" * 8000, **MARK)]
    assert bill(system=[block("x" * 8000)]) == (0, 0)
    assert bill(system=[block("short", **MARK)]) == (0, 0)
    assert bill(system=system) == (0, 2000)
    assert bill(system=system, messages=[{"role": "user", "content": "Other"}]) == (2000, 0)
    assert bill(system=[block("y" + "x" * 7999, **MARK)]) == (0, 2000)
    assert bill(system=system, model="claude-haiku-4-5") == (0, 2000)
    for pause, expected in ((290, (2000, 0)), (290, (2000, 0)), (310, (0, 2000))):
        api.advance(pause)
        assert bill(system=system) == expected


@pytest.mark.parametrize(("added", "read"), [(19, 2000), (20, 0)])
def test_a_breakpoint_looks_back_twenty_positions(bill, added, read):
    bill(messages=[{"role": "user", "content": [block("x" * 8000, **MARK)]}])
    content = [block("x" * 8000), *[block("more")] * (added - 1), block("last", **MARK)]
    assert bill(messages=[{"role": "user", "content": content}])[0] == read


def test_five_breakpoints_are_refused(bill):
    with pytest.raises(anthropic.BadRequestError, match="At most 4"):
        bill(system=[block("x", **MARK)] * 5)


def test_a_request_past_the_end_of_the_script_is_refused(api):
    with pytest.raises(anthropic.BadRequestError, match="script has ended"):
        api.client().messages.create(**QUESTION)


@needs_current_sdk
def test_a_thread_is_billed_for_its_whole_history(api, spans):
    api.script("One", "Two", "Three")
    thread = api.client().beta.messages.thread(**QUESTION, system="x" * 8000, **MARK)
    for pause in (0, 0, 400):
        api.advance(pause)
        thread.send()
        thread.append({"role": "user", "content": "More"})

    assert [len(request.body["messages"]) for request in api.requests] == [1, 1, 1]
    assert [message["usage"]["cache_read_input_tokens"] for message in api.billed] == [0, 2002, 0]
    assert [span.attributes["gen_ai.usage.input_tokens"] for span in spans.chats] == [2002, 2004, 2006]
    assert spans.chats[1].attributes["gen_ai.request.previous_response.id"] == api.billed[0]["id"]


@needs_current_sdk
def test_an_unmarked_thread_is_diagnosed(api, spans):
    api.script("One", "Two")
    thread = api.client().beta.messages.thread(**QUESTION, system="x" * 8000)
    thread.send()
    thread.append({"role": "user", "content": "More"})
    thread.send()
    assert [span.attributes.get("claude_agent.cache.cause") for span in spans.chats] == [
        None,
        "no_breakpoint",
    ]
