"""What the program sees and keeps: its context, its options, its own spans and its listeners."""

import copy
import threading
import time

import anyio
import pytest
from claude_agent_sdk import ClaudeSDKClient, ResultMessage, query, tool
from opentelemetry import trace

import otel_claude_agent as oca
from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply, capture_spans, tool_use
from tests.support.agents import (
    CHAT,
    MODEL,
    NAP,
    answer,
    ask,
    assert_exact,
    delegate,
    errors,
    named,
    options,
    run_client,
    run_query,
    script_by_prompt,
    seconds,
    use_nap,
)
from tests.support.names import plain


def test_each_turn_hangs_under_the_span_in_which_it_was_asked(api, spans):
    async def main():
        with spans.tracer.start_as_current_span("connect"):
            client = ClaudeSDKClient(options())
            await client.connect()
        for name in ("first", "second"):
            with spans.tracer.start_as_current_span(name) as span:
                result = (await ask(client))[-1]
                assert trace.get_current_span() is span
                assert spans.agents[-1].parent.span_id == span.get_span_context().span_id
                assert spans.agents[-1].attributes[names.CONVERSATION_ID] == result.session_id
        await client.query("third", session_id="ticket-7")
        async for message in client.receive_messages():
            if isinstance(message, ResultMessage):
                break
        await client.disconnect()

    api.script("One.", "Two.", "Three.")
    anyio.run(main)
    assert_exact(spans, api.billed)
    assert spans.agents[2].parent is None
    assert {span.attributes[names.CONVERSATION_ID] for span in (spans.agents[2], spans.chats[2])} == {
        "ticket-7"
    }


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_the_apps_work_in_a_tool_nests_under_it(api, spans, backend):
    @tool("nap", "Works", {"seconds": float})
    @oca.traced_tool
    async def nap(arguments):
        with spans.tracer.start_as_current_span("lookup"), api.client() as client:
            client.messages.create(model=MODEL, max_tokens=9, messages=[{"role": "user", "content": "Hi"}])
        return answer("ok")

    api.script("One.", Reply(use_nap()), "From inside.", "Two.")
    run_client("first", "second", settings=options(nap), backend=backend)
    assert plain(spans.tree()).splitlines()[2:] == [
        "invoke_agent",
        f"  {CHAT}",
        f"  execute_tool {NAP}",
        "    lookup",
        f"      {CHAT}",
        f"  {CHAT}",
    ]
    assert_exact(spans, api.billed)


def test_tools_of_nested_subagents_side_by_side_go_under_the_right_one(api, spans):
    @tool("nap", "Works", {"seconds": float})
    async def nap(arguments):
        with spans.tracer.start_as_current_span(f"work {arguments['seconds']}"):
            await anyio.sleep(0.1)
        return answer("ok")

    script_by_prompt(
        api,
        MAIN=[Reply(delegate("CHILD")), "Done."],
        CHILD=[Reply(delegate("LEFT"), delegate("RIGHT")), "Both are done."],
        LEFT=[Reply(use_nap(1), use_nap(1), usage={"output_tokens": 1001}), "Left."],
        RIGHT=[Reply(use_nap(2), use_nap(2), usage={"output_tokens": 1002}, delay=0.03), "Right."],
    )
    run_query(settings=options(nap))
    assert_exact(spans, api.billed)
    by_id = {span.context.span_id: span for span in spans.all}
    for number in (1, 2):
        [chat] = [span for span in spans.chats if span.attributes[names.OUTPUT_TOKENS] == 1000 + number]
        tools = [by_id[span.parent.span_id] for span in spans.all if span.name == f"work {number}"]
        assert [span.parent.span_id for span in tools] == [chat.parent.span_id] * 2


def test_listeners_have_heard_everything_by_the_result(api):
    heard = []

    class Listener(oca.ChatModelListener):
        def on_response(self, response):
            heard.append((response.id, response.usage.output_tokens, response.cost_usd > 0))

        def on_tool_result(self, result):
            heard.append(result.request.name)

    async def main():
        async for message in query(prompt="MAIN", options=options()):
            if isinstance(message, ResultMessage):
                at_result = set(heard)
        return at_result

    script_by_prompt(api, MAIN=[Reply(delegate("CHILD")), "Done."], CHILD=[Reply(use_nap()), "Child done."])
    oca.instrument(listeners=[Listener()])
    at_result = anyio.run(main)
    assert at_result == {
        "Agent",
        NAP,
        *((each["id"], each["usage"]["output_tokens"], True) for each in api.billed),
    }


def test_two_clients_at_once_share_nothing(api, spans):
    async def converse(prompt):
        with spans.tracer.start_as_current_span(prompt):
            async with ClaudeSDKClient(options()) as client:
                await ask(client, prompt)

    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(converse, "LEFT")
            group.start_soon(converse, "RIGHT")

    script_by_prompt(api, LEFT=[Reply(use_nap(0.3)), "Left."], RIGHT=[Reply("Right.", delay=0.2)])
    anyio.run(main)
    assert_exact(spans, api.billed)
    for name, calls in (("LEFT", 2), ("RIGHT", 1)):
        trace_id = named(spans, name).context.trace_id
        assert sum(span.context.trace_id == trace_id for span in spans.chats) == calls


@pytest.mark.parametrize(("first", "turns"), [(Reply("One."), 2), (Reply(use_nap()), 1)])
def test_a_prompt_to_a_busy_client_is_queued_or_absorbed(api, spans, first, turns):
    async def main():
        async with ClaudeSDKClient(options()) as client:
            await client.query("first")
            while not is_asked.is_set():
                await anyio.sleep(0.02)
            with spans.tracer.start_as_current_span("busy"):
                await client.query("second")
            await client.get_mcp_status()  # Its answer shows that the CLI has read the prompt.
            has_second.set()
            for _ in range(turns):
                [message async for message in client.receive_response()]
            with spans.tracer.start_as_current_span("idle"):
                await ask(client, "third")

    def respond(request):
        is_asked.set()
        has_second.wait(60)
        return answers.pop(0)

    answers, is_asked, has_second = [first, "Two.", "Three."], threading.Event(), threading.Event()
    api.responder = respond
    anyio.run(main)
    assert_exact(spans, api.billed)
    parents = [named(spans, name).context.span_id for name in ("busy", "idle")[2 - turns :]]
    assert [span.parent.span_id for span in spans.agents[1:]] == parents


def test_a_streamed_prompt(api, spans):
    async def prompts():
        yield {"message": {"role": "user", "content": [{"type": "text", "text": "Hi"}]}, "type": "user"}

    api.script("Hello.")
    run_query(prompts())
    assert spans.tree() == f"invoke_agent\n  {CHAT}"
    assert_exact(spans, api.billed)


@pytest.mark.parametrize("blocks_the_loop", [False, True])
def test_times_are_the_clis_when_the_app_reads_slowly(api, spans, blocks_the_loop):
    async def main():
        async with ClaudeSDKClient(options(include_partial_messages=True, mcp_servers={})) as client:
            await client.query("MAIN")
            await anext(client.receive_messages())
            while len(api.requests) < 2:
                time.sleep(0.05) if blocks_the_loop else await anyio.sleep(0.05)
            time.sleep(1.5) if blocks_the_loop else await anyio.sleep(1.5)
            resumed = time.time_ns()
            [message async for message in client.receive_response()]
        return resumed

    api.script(Reply("word " * 400, tool_use("Bash", {"command": "sleep 0.2"})), Reply("Done.", delay=0.1))
    resumed = anyio.run(main)
    assert_exact(spans, api.billed)
    assert all(span.end_time < resumed for span in spans.agents + spans.chats + spans.tools)
    assert seconds(spans.tools[0]) >= 0.2
    assert seconds(spans.chats[1]) >= 0.1


def test_options_and_requests_are_unchanged(api, tmp_path):
    def sent():
        api.requests.clear()
        api.script("Hello.")
        run_query(settings=settings)
        [request] = api.requests
        return {key: value for key, value in request.body.items() if key != "metadata"}

    settings = options(mcp_servers={}, cwd=tmp_path, system_prompt="Be brief.", tools=["Read"])
    original, untraced = copy.copy(settings), sent()
    with capture_spans():
        assert sent() == untraced
    assert settings == original
    assert (settings.hooks, settings.env, settings.extra_args) == (None, {}, {})


def test_a_very_large_prompt(api, content_spans):
    api.script("Read.")
    messages = run_query("word " * 240_000, options(model="claude-opus-4-7[1m]"))
    assert messages[-1].result == "Read."
    assert_exact(content_spans, api.billed)
    assert content_spans.chats[0].name == "chat claude-opus-4-7"


def test_content_only_when_it_is_captured(api):
    def texts(**capture):
        script_by_prompt(
            api,
            MAIN=[Reply(delegate("CHILD-PROMPT")), "MAIN-ANSWER"],
            CHILD=[
                Reply(tool_use("Bash", {"command": "echo OUT$((1+1))"}), tool_use("Gone")),
                "CHILD-ANSWER",
            ],
        )
        with capture_spans(**capture) as spans:
            run_query("MAIN-PROMPT", options(system_prompt="SYSTEM-TEXT"))
        return "".join(span.to_json() for span in spans.all)

    words = ("MAIN-PROMPT", "MAIN-ANSWER", "CHILD-PROMPT", "CHILD-ANSWER", "SYSTEM-TEXT", "echo OUT", "OUT2")
    bare, captured = texts(), texts(capture_content=True)
    assert [word for word in (*words, "No such tool") if word in bare or word not in captured] == []


def test_a_response_under_another_name_is_not_counted_again(api, spans):
    api.script(Reply("Hello.", fields={"model": "some-gateways-name"}))
    run_query()
    assert_exact(spans, api.billed)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_cancelled_query(api, spans, backend):
    async def main():
        with anyio.CancelScope() as scope:

            @tool("nap", "Cancels", {"seconds": float})
            async def cancel(arguments):
                scope.cancel()
                await anyio.sleep_forever()

            async for _ in query(prompt="MAIN", options=options(cancel)):
                pass

    api.script(Reply(use_nap(), event_delay=0.001))
    api.responder = lambda request: "Nobody reads this."
    anyio.run(main, backend=backend)
    assert ("invoke_agent", "cancelled") in errors(spans)
    assert not spans.tools[0].status.is_ok
