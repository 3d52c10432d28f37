import asyncio
import contextvars
import sqlite3

import anthropic
import pytest

import otel_claude_agent as oca
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply, tool_use
from tests.support.adapters import FORMS, MODEL, offered, text_of, tool_results, uses_tool

both_loops = pytest.mark.parametrize("kind", ["api", "agent"])


def add(a: int, b: int) -> dict:
    """Add two numbers."""
    return {"sum": a + b}


def test_a_tool_loop(make, api, spans, listener):
    api.responder = uses_tool("add", {"a": 1, "b": 2}, "Let me see.")
    stream = make([listener], tools=[add]).stream("1 + 2?")
    assert "".join(stream) == 'Let me see.\n\nIt gave {"sum":3}'
    reply = stream.reply
    assert reply.text == 'It gave {"sum":3}'
    assert [message["role"] for message in reply.messages] == ["assistant", "user", "assistant"]
    assert reply.usage.output_tokens == sum(message["usage"]["output_tokens"] for message in api.billed)
    (agent,), (tool,) = spans.agents, spans.tools
    assert reply.cost_usd == pytest.approx(agent.attributes[names.TOTAL_COST])
    assert [span.parent.span_id for span in (*spans.chats, tool)] == [agent.context.span_id] * 3
    assert sorted(listener.kinds) == [
        "request",
        "request",
        "response",
        "response",
        "tool_call",
        "tool_result",
    ]
    assert listener.of("tool_call")[0].arguments == {"a": 1, "b": 2}
    assert api.requests[0].body["tools"][0]["description"] == "Add two numbers."


@pytest.mark.parametrize("form", ["chat", "achat"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_tool_runs_in_its_span_and_in_the_callers_context(make, api, spans, form, is_async):
    user = contextvars.ContextVar("user")

    def sync_tool() -> str:
        with spans.tracer.start_as_current_span("inner"):
            return user.get()

    async def async_tool() -> str:
        return sync_tool()

    tool = oca.traced_tool(async_tool if is_async else sync_tool)
    api.responder = uses_tool(tool.__name__, {})
    model = make(tools=[tool])
    user.set("Ada")
    assert FORMS[form](model, "Who?").text == "It gave Ada"
    (span,) = spans.tools
    assert next(each for each in spans.all if each.name == "inner").context.trace_id == span.context.trace_id
    assert spans.tree().index(span.name) < spans.tree().index("    inner")


@both_loops
def test_a_sync_tool_runs_in_the_callers_thread(make, api):
    database = sqlite3.connect(":memory:")

    def run_query(sql: str) -> list:
        return database.execute(sql).fetchall()

    api.responder = uses_tool("run_query", {"sql": "SELECT 6 * 7"})
    assert make(tools=[run_query]).chat("How many?").text == "It gave [[42]]"
    database.close()


def test_an_async_tool_runs_on_the_callers_loop_and_is_cancelled_at_the_timeout(make, api):
    ended_on = []

    async def hang() -> str:
        try:
            await asyncio.Event().wait()
        finally:
            ended_on.append(asyncio.get_running_loop())

    async def ask():
        for timeout in (3, 15, 60):  # On a busy machine, a short one passes before the tool has started.
            if not ended_on:
                with pytest.raises(oca.ChatTimeoutError):
                    await make(tools=[hang]).achat("Wait", timeout=timeout)
        assert ended_on == [asyncio.get_running_loop()]

    api.responder = uses_tool("hang", {})
    asyncio.run(ask())


@both_loops
@pytest.mark.parametrize(("arguments", "cause"), [({"by": 0}, "ZeroDivisionError"), ({"by": "x"}, "alid")])
def test_the_model_is_told_of_a_tool_that_fails(make, api, spans, listener, arguments, cause):
    @anthropic.beta_tool
    def divide(by: int) -> str:
        return str(1 / by)

    api.responder = uses_tool("divide", arguments)
    assert cause in make([listener], tools=[divide]).chat("Divide").text
    assert tool_results(api.requests[1])[0]["is_error"]
    assert not spans.tools[0].status.is_ok
    assert listener.of("tool_result")[0].failure
    assert listener.of("error") == []


@both_loops
def test_the_model_is_told_of_a_tool_that_does_not_exist(make, api):
    api.script(Reply(tool_use("subtract")), "Sorry.")
    assert make(tools=[add]).chat("1 - 2?").text == "Sorry."
    assert tool_results(api.requests[1])[0]["is_error"]


@both_loops
def test_a_model_call_inside_a_tool_is_traced_but_not_in_the_reply(make, api, spans, listener):
    def consult() -> str:
        return (
            api.client()
            .messages.create(model=MODEL, max_tokens=9, messages=[{"role": "user", "content": "?"}])
            .content[0]
            .text
        )

    outer = uses_tool("consult", {})
    api.responder = lambda request: (
        outer(request) if request.body.get("tools") else Reply("advice", usage={"output_tokens": 5000})
    )
    reply = make([listener], tools=[consult]).chat("Ask around")
    assert (reply.text, len(spans.chats), len(listener.of("response"))) == ("It gave advice", 3, 2)
    assert reply.usage.output_tokens < 5000


def test_an_interrupt_in_a_tool_reaches_the_caller(make, api):
    def stop() -> str:
        raise KeyboardInterrupt

    api.responder = uses_tool("stop", {})
    with pytest.raises(KeyboardInterrupt):
        make(tools=[stop]).chat("Stop")
    assert len(api.requests) == 1


@both_loops
def test_a_long_result_arrives_whole(make, api):
    def dump() -> str:
        return "row, " * 80_000 + "end"

    api.responder = lambda request: (
        "Read." if tool_results(request) else Reply(tool_use(offered(request, "dump")))
    )
    make(tools=[dump], model="claude-sonnet-5-6").chat("Dump it")
    assert text_of(tool_results(api.requests[1])[0]).startswith(dump())


@both_loops
def test_tools_that_cannot_be_offered(make):
    def opaque(connection: sqlite3.Connection): ...

    for tools in ([add, add], [lambda: 1], ["add"], [opaque]):
        with pytest.raises(InputError):
            make(tools=tools)
