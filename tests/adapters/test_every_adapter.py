import asyncio
import json

import pytest
from opentelemetry import trace
from opentelemetry.instrumentation.utils import suppress_instrumentation

import otel_claude_agent as oca
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply, thinking
from tests.support.adapters import FORMS, MODEL, endless, handbook, text_of

ANSWER = "Paris is the capital of France, and has been for long."


@pytest.mark.parametrize("form", FORMS)
def test_a_reply_and_one_span(make, api, spans, listener, form):
    api.script(Reply(thinking("Hm."), ANSWER))
    model = make([listener])
    with spans.tracer.start_as_current_span("request") as request:
        reply = FORMS[form](model, "The capital?")
        assert trace.get_current_span() is request
    (chat,), (billed,) = spans.chats, api.billed
    assert (reply.text, reply.stop_reason, reply.model) == (ANSWER, "end_turn", MODEL)
    assert [block["type"] for block in reply.content] == ["thinking", "text"]
    assert reply.usage.output_tokens == billed["usage"]["output_tokens"]
    assert reply.usage.input_tokens == chat.attributes[names.INPUT_TOKENS]
    assert 0 < reply.cost_usd == pytest.approx(chat.attributes[names.COST])
    assert {span.context.trace_id for span in spans.all} == {request.context.trace_id}
    assert listener.kinds == ["request", "response"]


def test_text_arrives_before_the_answer_ends(make, api):
    api.script(endless())
    with make().stream("Go on") as stream:
        assert next(stream).startswith("and so on")
        with pytest.raises(RuntimeError, match="read to its end"):
            _ = stream.reply
    assert list(stream) == []


def test_sync_forms_work_inside_a_running_loop(make, api):
    api.script("one", "two")

    async def notebook_cell():
        model = make()
        return model.chat("1").text, "".join(model.stream("2"))

    assert asyncio.run(notebook_cell()) == ("one", "two")


def test_one_adapter_serves_several_event_loops(make, api):
    api.script("one", "two", "three")
    model = make()
    assert [FORMS[form](model, "Next").text for form in ("achat", "chat", "astream")] == [
        "one",
        "two",
        "three",
    ]


@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_a_second_question_reads_the_system_prompt_from_the_cache(make, api, ttl):
    api.responder = lambda request: "Yes."
    first = make(system=handbook(40_000), cache_ttl=ttl).chat("May I?").usage
    api.advance(1800 if ttl == "1h" else 240)
    second = make(system=handbook(40_000), cache_ttl=ttl).chat("Something quite different?").usage
    assert first.cache_write_tokens >= 40_000
    assert first.cache_write_1h_tokens == (first.cache_write_tokens if ttl == "1h" else 0)
    assert second.cache_read_tokens / second.input_tokens >= 0.98


def test_caching_can_be_off(make, api):
    api.script("Yes.")
    make(system=handbook(4000), cache_ttl="off").chat("May I?")
    assert "cache_control" not in json.dumps(api.requests[0].body)


def test_a_system_prompt_of_600_kb_arrives_whole(make, api):
    api.script("Yes.")
    system = "é→\r\n" + handbook(150_000).strip()
    make(system=system).chat("May I?")
    assert api.requests[0].body["system"][-1]["text"] == system


def test_the_first_system_block_stays_cached_when_the_next_varies(make, api):
    api.responder = lambda request: "Yes."
    for user in ("Ada", "Bo"):
        system = [{"type": "text", "text": text} for text in (handbook(40_000), f"You talk to {user}.")]
        usage = make(system=system).chat("May I?").usage
    assert usage.cache_read_tokens >= 40_000


def test_usage_and_cost_without_any_span(make, api, spans):
    api.script("Yes.")
    with suppress_instrumentation():
        reply = make().chat("May I?")
    assert spans.chats == []
    assert reply.usage.output_tokens == 1
    assert reply.cost_usd == pytest.approx((reply.usage.input_tokens * 3 + 15) / 1e6)


def test_an_unknown_model_has_no_cost(make, api):
    api.script("Yes.")
    assert make(model="claude-unheard-of").chat("May I?").cost_usd is None


def test_spans_reach_the_global_provider_without_instrument(shell, api, kind):
    api.responder = lambda request: "Yes."
    adapter = {
        "api": "oca.AnthropicChatModel()",
        "agent": "oca.ClaudeAgentChatModel(warm=1)",
        "session": "oca.AgentSessionChatModel(oca.AgentSession().__enter__())",
    }[kind]
    program = f"""
        import otel_claude_agent as oca
        from opentelemetry import trace
        from otel_claude_agent.testing import CapturedSpans

        spans = CapturedSpans()
        trace.set_tracer_provider(spans.provider)
        {adapter}.chat("May I?")
        print([span.attributes["gen_ai.usage.output_tokens"] for span in spans.chats])
    """
    done = shell.run("python", shell.write("app.py", program))
    assert (done.stdout, done.stderr, done.returncode) == ("[1]\n", "", 0)


def test_a_trace_context_collects_the_call(make, api):
    api.script("Yes.")
    model = make()
    with oca.TraceContext() as collected:
        model.chat("May I?")
    assert [event["type"] for event in collected.events if "llm" in event["type"]] == [
        "llm_request",
        "llm_response",
    ]


def test_a_listener_that_raises_breaks_nothing(make, api, listener):
    class Broken(oca.ChatModelListener):
        def on_request(self, request):
            raise KeyError

        on_response = on_request

    api.script("Yes.")
    assert make([Broken(), listener]).chat("May I?").text == "Yes."
    assert listener.kinds == ["request", "response"]


@pytest.mark.parametrize("also_the_adapters", [False, True])
def test_a_listener_of_the_whole_app_hears_each_event_once(make, api, listener, also_the_adapters):
    api.script("Yes.")
    oca.instrument(listeners=[listener])
    make([listener] if also_the_adapters else []).chat("May I?")
    assert listener.kinds == ["request", "response"]


def test_what_an_adapter_tells_of_itself(make, kind, listener):
    model = make([listener], system="Be brief.")
    assert (model.provider, model.listeners) == ("anthropic", [listener])
    assert model.default_request_parameters.items() >= {"model": MODEL, "system": "Be brief."}.items()
    assert (oca.Capability.JSON_OUTPUT in model.supported_capabilities) == (kind == "api")


def test_parameters_reach_the_api(make, api):
    api.script("Yes.")
    make(temperature=0, stop_sequences=["END"]).chat("May I?")
    (request,) = api.requests
    assert (request.body["temperature"], request.body["stop_sequences"]) == (0, ["END"])
    assert request.body.get("thinking", {"type": "disabled"}) == {"type": "disabled"}
    assert text_of(request.body["messages"][0]).endswith("May I?")


def test_sampling_is_refused_where_the_model_would_refuse_it(make, api):
    with pytest.raises(
        oca.UnsupportedFeatureError, match="claude-sonnet-5-6 does not take temperature or top_k"
    ):
        make(model="claude-sonnet-5-6", temperature=0, top_k=5)
    api.script("Yes.")
    make(model="claude-sonnet-5-6", temperature=1).chat("May I?")
    assert api.requests[0].body.get("thinking") != {"type": "disabled"}


def test_refusals_come_from_the_call_itself(make, api, listener):
    model = make([listener])
    for start in (model.stream, model.astream):
        with pytest.raises(oca.UnsupportedFeatureError, match="frequency_penalty"):
            start("Hi", frequency_penalty=1)
        for prompt in ("", " \n", [], ["Hi"], {"role": "user"}, None, [{"role": "user", "content": [1]}]):
            with pytest.raises(InputError):
                start(prompt)
        with pytest.raises(InputError, match="timeout"):
            start("Hi", timeout=0)
    with pytest.raises(InputError, match="cache_ttl"):
        make(cache_ttl="2h")
    model.close()
    with pytest.raises(oca.SessionStateError, match="closed"):
        model.stream("Hi")
    assert (api.requests, listener.heard) == ([], [])
