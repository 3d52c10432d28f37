import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest
from opentelemetry import context

import otel_claude_agent as oca
from otel_claude_agent.core.records import ToolRequest
from otel_claude_agent.testing import Rejection, Reply, tool_use
from otel_claude_agent.tracing.operations import ToolCall
from otel_claude_agent.tracing.origin import here
from tests.support.names import plain
from tests.support.sdk_calls import (
    MODEL,
    QUESTION,
    error_of,
    json_in,
    needs_current_sdk,
    needs_native_tracing,
    only,
    without_site,
)

CHAT = f"chat {MODEL}"


def loop(client, run_tool, stream=False, messages=None):
    messages = messages if messages is not None else list(QUESTION["messages"])
    while True:
        request = {**QUESTION, "messages": messages}
        if stream:
            with client.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**request)
        messages.append({"role": "assistant", "content": reply.content})
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return messages
        results = [{"type": "tool_result", "tool_use_id": call.id, **run_tool(call)} for call in calls]
        messages.append({"role": "user", "content": results})


def script_two_tools(api):
    api.script(Reply(tool_use("add", {"a": 1}, id="t1"), tool_use("add", {"a": 2}, id="t2")), "Done")


def ids(spans):
    return [span.attributes.get("gen_ai.tool.call.id") for span in spans.tools]


@pytest.mark.parametrize("stream", [False, True])
def test_a_hand_written_loop_is_rebuilt_in_one_trace(api, content_spans, stream):
    script_two_tools(api)
    loop(
        api.client(),
        lambda call: {"content": "No", "is_error": True} if call.id == "t2" else {"content": "2"},
        stream,
    )

    assert content_spans.tree() == f"{CHAT}\n  execute_tool add\n  execute_tool add\n  {CHAT}"
    first, second = content_spans.chats
    worked, failed = content_spans.tools
    assert first.start_time < worked.start_time <= worked.end_time <= second.start_time
    assert without_site(worked) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "add",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "t1",
        "claude_agent.tool.inferred": True,
        "gen_ai.tool.call.arguments": '{"a":1}',
        "gen_ai.tool.call.result": "2",
    }
    assert (error_of(failed), failed.status.description) == ("tool_error", "No")


def test_a_loop_under_the_programs_span_stays_there(api, spans):
    script_two_tools(api)
    with spans.tracer.start_as_current_span("request"):
        loop(api.client(), lambda call: {"content": "2"})
    assert spans.tree() == f"request\n  {CHAT}\n  execute_tool add\n  execute_tool add\n  {CHAT}"


def test_replayed_history_gives_no_tool_span(api, spans):
    script_two_tools(api)
    history = loop(api.client(), lambda call: {"content": "2"})
    spans.clear()
    api.script("Again", "More")

    loop(api.client(), None, messages=history[:-1])
    loop(api.client(), None, messages=[*history, {"role": "user", "content": "More?"}])

    assert spans.tree() == f"{CHAT}\n{CHAT}"


@pytest.mark.parametrize("where", ["same name", "other name", "thread pool"])
def test_a_traced_function_is_the_call_that_the_model_asked_for(api, spans, where):
    @oca.traced_tool(name="helper" if where == "other name" else None)
    def add(a):
        with spans.tracer.start_as_current_span("inner"):
            return a + 1

    script_two_tools(api)
    with ThreadPoolExecutor(1) as pool:
        run = (lambda **input: pool.submit(add, **input).result()) if where == "thread pool" else add
        loop(api.client(), lambda call: {"content": str(run(**call.input))})

    assert spans.tree() == CHAT + "\n  execute_tool add\n    inner" * 2 + f"\n  {CHAT}"
    assert ids(spans) == ["t1", "t2"]
    assert not any("claude_agent.tool.inferred" in span.attributes for span in spans.tools)


def test_concurrent_loops_keep_their_own_traces(api, spans):
    api.responder = lambda request: (
        Reply(tool_use("add", {"a": 1})) if len(request.body["messages"]) < 5 else "Done"
    )
    client, add = api.client(), oca.traced_tool(name="add")(lambda a: "2")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: loop(client, lambda call: {"content": add(1)}), range(16)))

    assert spans.tree() == "\n".join([CHAT + f"\n  execute_tool add\n  {CHAT}" * 2] * 16)


def test_traced_tool_alone(content_spans):
    class Shop:
        @oca.traced_tool
        async def order(self, item, *rest, api_key=None):
            raise KeyError(item)

    with pytest.raises(KeyError):
        asyncio.run(Shop().order("tea", 1, api_key="k"))

    span = only(content_spans.all)
    assert (span.name, error_of(span)) == ("execute_tool order", "KeyError")
    assert json_in(span, "gen_ai.tool.call.arguments") == {"item": "tea", "args": [1], "api_key": "***"}
    assert asyncio.iscoroutinefunction(Shop.order)


RUNNER_TREE = f"invoke_agent\n  {CHAT}" + "\n  execute_tool add\n    inner" * 2 + f"\n  {CHAT}"


@pytest.fixture
def add(spans):
    @oca.traced_tool
    def add(a: int) -> str:
        """Add one."""
        with spans.tracer.start_as_current_span("inner"):
            if a == 2:
                raise ValueError("my diary")
            return str(a + 1)

    return add


def assert_runner_traced(spans):
    assert plain(spans.tree()) == RUNNER_TREE
    assert (ids(spans), [error_of(span) for span in spans.tools]) == (["t1", "t2"], [None, "tool_error"])
    total = sum(span.attributes["claude_agent.cost.usd"] for span in spans.chats)
    assert without_site(only(spans.agents)) == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.request.model": MODEL,
        "claude_agent.cost.total_usd": pytest.approx(total),
    }
    assert not any("diary" in span.to_json() for span in spans.tools)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("runs_tools_itself", [False, True])
def test_tool_runner(api, spans, add, stream, runs_tools_itself):
    script_two_tools(api)
    runner = api.client().beta.messages.tool_runner(
        **QUESTION, tools=[anthropic.beta_tool(add)], stream=stream
    )
    for _ in runner:
        assert context.get_current() == {}
        if runs_tools_itself:
            runner.generate_tool_call_response()
    assert_runner_traced(spans)


@pytest.mark.parametrize("stream", [False, True])
def test_async_tool_runner(api, spans, add, stream):
    async def add_async(a: int) -> str:
        return add(a)

    async def main():
        async with api.async_client() as client:
            tools = [anthropic.beta_async_tool(add_async, name="add")]
            await client.beta.messages.tool_runner(**QUESTION, tools=tools, stream=stream).until_done()

    script_two_tools(api)
    asyncio.run(main())
    assert_runner_traced(spans)


@needs_current_sdk
def test_tools_run_while_the_stream_is_open(api, spans, add):
    script_two_tools(api)
    options = {"tools": [anthropic.beta_tool(add)], "stream": True, "run_tools_eagerly": True}
    for stream in api.client().beta.messages.tool_runner(**QUESTION, **options):
        list(stream)
    assert_runner_traced(spans)
    assert spans.tools[0].start_time < spans.chats[0].end_time


@needs_native_tracing
def test_the_sdks_runner_spans_are_replaced(api, spans, add):
    script_two_tools(api)
    client = api.client(open_telemetry={"tracer_provider": spans.provider})
    client.beta.messages.tool_runner(**QUESTION, tools=[anthropic.beta_tool(add)]).until_done()
    assert_runner_traced(spans)


@pytest.mark.filterwarnings("ignore:Tool 'missing' not found")
def test_a_tool_that_the_runner_does_not_have(api, spans, add):
    api.script(Reply(tool_use("missing")), "Done")
    api.client().beta.messages.tool_runner(**QUESTION, tools=[anthropic.beta_tool(add)]).until_done()
    assert plain(spans.tree()) == f"invoke_agent\n  {CHAT}\n  execute_tool missing\n  {CHAT}"
    assert error_of(only(spans.tools)) == "tool_error"


def test_a_runner_that_is_left_or_fails_ends_its_span(api, spans, add):
    api.script(Reply(tool_use("add", {"a": 1})), Rejection(401, "authentication_error"))
    messages, tools = api.client().beta.messages, [anthropic.beta_tool(add)]

    next(messages.tool_runner(**QUESTION, tools=tools))
    gc.collect()
    with pytest.raises(anthropic.AuthenticationError):
        messages.tool_runner(**QUESTION, tools=tools).until_done()

    assert [error_of(span) for span in spans.agents] == [None, "authentication_error"]


def test_a_tool_object_called_inside_its_own_span_adds_none(spans, add):
    tool = anthropic.beta_tool(add)
    call = ToolCall(ToolRequest("mcp__app__add", "t1", {"a": 1}), here())
    with call.as_parent().entered():
        call.finish(tool.call({"a": 1}))
    assert spans.tree() == "execute_tool mcp__app__add\n  inner"


@pytest.mark.parametrize("stream", [False, True])
def test_an_async_runner_that_is_left_until_the_loop_ends(api, spans, caplog, stream):
    async def main():
        runner = api.async_client().beta.messages.tool_runner(**QUESTION, tools=[], stream=stream)
        await anext(runner)
        return runner

    api.script(Reply(tool_use("add")))
    asyncio.run(main())
    gc.collect()

    assert [error_of(span) for span in spans.all] == [None, None]
    # The SDK's own generators race each other there. Ours must not join in.
    assert "otel_claude_agent" not in caplog.text


@pytest.mark.parametrize("names_the_call", [True, False])
def test_a_tool_call_that_is_retold_and_answered_in_plain_text(api, content_spans, names_the_call):
    tools = [{"name": "add", "input_schema": {"type": "object"}}]
    api.script(Reply(tool_use("add", {"a": 1}, id="toolu_7")), "Done")
    api.client().messages.create(**QUESTION, tools=tools)
    retold = "Calling add as toolu_7." if names_the_call else "Another conversation."
    messages = [
        *QUESTION["messages"],
        {"role": "assistant", "content": retold},
        {"role": "user", "content": [{"type": "text", "text": "It gave 2."}]},
    ]
    api.client().messages.create(**{**QUESTION, "messages": messages}, tools=tools)

    if not names_the_call:
        assert ids(content_spans) == []
        return
    assert plain(content_spans.tree()) == f"invoke_agent\n  {CHAT}\n  execute_tool add\n  {CHAT}"
    assert "It gave 2." in only(content_spans.tools).attributes["gen_ai.tool.call.result"]
