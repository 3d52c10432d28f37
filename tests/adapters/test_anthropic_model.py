import asyncio
import copy

import pydantic
import pytest
from opentelemetry.instrumentation.utils import suppress_instrumentation

import otel_claude_agent as oca
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.loopback import streams
from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply, text, thinking, tool_use
from tests.support.adapters import FORMS, MODEL, endless, handbook, uses_tool, wait_for

pytestmark = pytest.mark.parametrize("kind", ["api"])

SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
LOOKUP = {"name": "lookup", "description": "Look it up.", "input_schema": SCHEMA}


class City(pydantic.BaseModel):
    name: str


def now() -> str:
    return "noon"


@pytest.mark.parametrize(
    ("response_format", "parsed"),
    [
        (City, City(name="Oslo")),
        (SCHEMA, {"name": "Oslo"}),
        ({"type": "json_schema", "schema": SCHEMA}, {"name": "Oslo"}),
        ({"type": "json_schema", "json_schema": {"name": "city", "schema": SCHEMA}}, {"name": "Oslo"}),
    ],
)
def test_json_output(make, api, response_format, parsed):
    api.script('{"name": "Oslo"}')
    reply = make(output_config={"effort": "low"}).chat("A city?", response_format=response_format)
    assert reply.parsed == parsed
    sent = api.requests[0].body["output_config"]
    assert (sent["effort"], sent["format"]["type"]) == ("low", "json_schema")
    assert sent["format"]["schema"].items() >= {"required": ["name"], "additionalProperties": False}.items()


def test_json_that_was_cut_keeps_its_bill(make, api):
    api.script(Reply('{"name": "Os', stop_reason="max_tokens"))
    reply = make().chat("A city?", response_format=City)
    assert (reply.stop_reason, reply.usage.output_tokens) == ("max_tokens", 3)
    with pytest.raises(pydantic.ValidationError):
        _ = reply.parsed


def test_json_needs_a_schema(make):
    with pytest.raises(oca.UnsupportedFeatureError, match="schema"):
        make().stream("A city?", response_format={"type": "json_object"})
    for unusable in ({"type": "json_schema"}, {"title": "City"}, 3, "xml"):
        with pytest.raises(InputError, match="response_format"):
            make().stream("A city?", response_format=unusable)


def test_the_calls_of_a_defined_tool_go_back_to_the_caller(make, api):
    api.script(Reply(thinking("Hm."), "Wait.", asked := tool_use("lookup", {"name": "Oslo"})), "Found.")
    model = make(tools=[LOOKUP])
    history = [{"role": "user", "content": "Find Oslo"}]
    reply = model.chat(history)
    assert (reply.stop_reason, reply.content) == ("tool_use", [thinking("Hm."), text("Wait."), asked])
    result = {"type": "tool_result", "tool_use_id": asked["id"], "content": "Norway"}
    history += [*reply.messages, {"role": "user", "content": [result]}]
    untouched = copy.deepcopy(history)
    assert model.chat(history).text == "Found."
    assert history == untouched
    with pytest.raises(oca.UnsupportedFeatureError, match="mixed"):
        model.chat("Find Oslo", tools=[now])


def test_the_sdks_own_objects_as_history(make, api):
    api.script("Hello.", "Yes.")
    question = {"role": "user", "content": "Hi"}
    with api.client().messages.stream(model=MODEL, max_tokens=9, messages=[question]) as stream:
        answer = stream.get_final_message()
    make().chat(iter([question, answer, {"role": "user", "content": "Still there?"}]))
    assert api.requests[1].body["messages"][1] == {"role": "assistant", "content": [text("Hello.")]}


def test_a_conversation_stays_cached_across_a_turn_of_many_blocks(make, api):
    api.script(Reply(*(f"Point {number}." for number in range(30))), "Yes.")
    model = make()
    history = [{"role": "user", "content": handbook(5000)}]
    history += model.chat(history).messages
    assert model.chat([*history, {"role": "user", "content": "Sure?"}]).usage.cache_read_tokens == 5000


def test_a_short_question_is_no_cache_fault(make, api, spans):
    api.script("Yes.")
    make(system="Be brief.").chat("May I?")
    assert names.CACHE_CAUSE not in spans.chats[0].attributes


def test_a_paused_turn_goes_on(make, api):
    api.script(Reply("Searching, ", stop_reason="pause_turn"), "found.")
    assert make().chat("Search").text == "Searching, found."
    assert api.requests[1].body["messages"][-1]["role"] == "assistant"


def test_a_tool_is_forced_only_once(make, api):
    api.responder = uses_tool("now", {})
    make(tools=[now]).chat("When?", tool_choice={"type": "tool", "name": "now"})
    assert [request.body["tool_choice"]["type"] for request in api.requests] == ["tool", "auto"]


def test_one_unpriced_call_leaves_the_cost_unknown(make, api):
    api.script(Reply(tool_use("now")), Reply("Noon.", fields={"model": "claude-unheard-of"}))
    assert make(tools=[now]).chat("When?").cost_usd is None


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("client_of", ["client", "async_client"])
def test_the_callers_client_is_used_and_left_open(make, api, spans, client_of, form):
    api.script("Yes.")
    client = getattr(api, client_of)(default_headers={"x-team": "docs"})
    with make(client=client) as model:
        reply = FORMS[form](model, "May I?")
    assert (reply.text, api.requests[0].headers["x-team"], client.is_closed()) == ("Yes.", "docs", False)
    assert reply.cost_usd == pytest.approx(spans.chats[0].attributes[names.COST])


def test_an_async_client_that_the_caller_also_uses(make, api):
    api.script("one", "two", "three")

    async def share():
        async with api.async_client(max_retries=0) as client:
            direct = {"model": MODEL, "max_tokens": 9, "messages": [{"role": "user", "content": "?"}]}
            await client.messages.create(**direct)
            reply = await make(client=client).achat("?")
            return reply.text, (await client.messages.create(**direct)).content[0].text

    assert asyncio.run(share()) == ("two", "three")


def test_a_timeout_ends_the_span_of_a_sync_client(make, api, spans, listener):
    api.script("Loaded.", endless())
    client = api.client()
    make(client=client).chat("A first call loads code, which could outlast the timeout")
    with pytest.raises(oca.ChatTimeoutError):
        make([listener], client=client, timeout=2).chat("Go on")
    wait_for(lambda: len(spans.chats) == 2)
    assert listener.kinds == ["request", "error"]


def test_a_reply_says_that_its_cost_is_an_estimate(make, api, spans, monkeypatch):
    def events_of(message):
        """As from the real API, the stream opens with the counts of the first pass."""
        opening, *rest = whole_events_of(message)
        opening["message"]["usage"] = {"input_tokens": 2000, "output_tokens": 1}
        for event in rest:
            if event["type"] == "message_delta":
                event["usage"] = message["usage"]
        return [opening, *rest]

    whole_events_of = streams.stream_events
    monkeypatch.setattr(streams, "stream_events", events_of)
    searches = {"server_tool_use": {"web_search_requests": 2}}
    api.script(*(Reply("Found.", usage={"input_tokens": count, **searches}) for count in (150_000, 90_000)))
    model = make(model="claude-haiku-5-5")
    assert [model.chat("Look it up").is_cost_estimated for _ in range(2)] == [True, False]
    assert [span.attributes.get("claude_agent.cost.estimated") for span in spans.chats] == [True, None]


def test_a_client_that_is_not_traced_still_gives_usage(make, api, spans):
    try:
        client = api.async_client(open_telemetry=False)
    except TypeError:
        pytest.skip("this anthropic has no tracing to turn off")
    api.script("Yes.")
    reply = make(client=client).chat("May I?")
    assert (spans.chats, reply.usage.output_tokens) == ([], 1)
    assert reply.cost_usd > 0


@pytest.mark.parametrize(
    ("reply", "cost"),
    [
        (Reply(stop_reason="refusal", usage={"output_tokens": 0}), 0),
        (Reply("Yes.", usage={"cost": 0.5}, fields={"model": "router/auto"}), 0.5),
    ],
)
def test_the_cost_follows_the_same_rules_with_tracing_off(make, api, spans, reply, cost):
    api.script(reply)
    with suppress_instrumentation():
        assert make().chat("May I?").cost_usd == cost
    assert spans.all == []


def test_forked_workers_do_not_share_the_parents_connections(kind, shell, api):
    api.responder = lambda request: Reply(request.body["messages"][0]["content"][0]["text"], delay=0.05)
    program = """
        import os
        import otel_claude_agent as oca

        model = oca.AnthropicChatModel(timeout=20, max_retries=0)
        model.chat("Before")
        workers = []
        for number in range(4):
            if not (worker := os.fork()):
                is_right = all(model.chat(f"{number}.{turn}").text == f"{number}.{turn}" for turn in range(3))
                model.close()
                os._exit(not is_right)
            workers.append(worker)
        print([os.waitpid(worker, 0)[1] for worker in workers], model.chat("After").text)
    """
    done = shell.run("python", shell.write("app.py", program))
    assert (done.stdout, len(api.requests)) == ("[0, 0, 0, 0] After\n", 14), done.stderr


def test_calls_at_once_keep_their_own_answers(make, api):
    api.responder = lambda request: request.body["messages"][0]["content"][0]["text"] * 20
    model = make()

    async def many():
        return await asyncio.gather(*(model.achat(f"<{number}>") for number in range(40)))

    assert [reply.text for reply in asyncio.run(many())] == [f"<{number}>" * 20 for number in range(40)]


@pytest.mark.parametrize(
    ("prompt", "options"),
    [
        (
            [
                {"role": "user", "content": handbook(2000)},
                {"role": "system", "clear_at": "next_user_message", "content": "Be brief."},
            ],
            {},
        ),
        (handbook(2000), {"extra_body": {"cache_control": {"type": "ephemeral", "ttl": "1h"}}}),
    ],
)
def test_breakpoints_go_only_where_the_api_takes_them(make, api, prompt, options):
    api.script("Yes.")
    reply = make(**options).chat(prompt)
    assert (reply.text, reply.usage.cache_write_tokens >= 2000) == ("Yes.", True)


@pytest.mark.parametrize("client", ["client", "async_client"])
def test_pre_warming_is_not_streamed_and_fills_the_cache(make, api, client):
    api.script(Reply(stop_reason="max_tokens"), "Yes.")
    model = make(system=handbook(2000), client=getattr(api, client)())
    warmed = model.chat("Warm up.", max_tokens=0)
    assert (warmed.text, warmed.cost_usd > 0) == ("", True)
    assert model.chat("Now?").usage.cache_read_tokens >= 2000
