"""Turns, tools and compaction, on the real CLI."""

import pytest
from claude_agent_sdk import (
    ResultMessage,
    ToolAnnotations,
    tool,
)

from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply, thinking, tool_use
from tests.support.agents import (
    CHAT,
    NAP,
    assert_exact,
    assert_tree,
    errors,
    nap,
    options,
    run_client,
    run_query,
    seconds,
    tokens_of_bill,
    tokens_of_span,
    use_nap,
)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_text(api, compare, backend):
    def scenario():
        api.script(Reply(thinking("Let me see."), "One.", "Two."))
        return run_query(backend=backend)

    spans = compare(scenario)
    assert_tree(spans, f"invoke_agent\n  {CHAT}")
    assert_exact(spans, api.billed)
    assert errors(spans) == []
    [chat], [turn] = spans.chats, spans.agents
    assert chat.attributes[names.FINISH_REASONS] == ("stop",)
    assert chat.attributes[names.REASONING_TOKENS] > 0
    assert 0 < chat.attributes[names.TIME_TO_FIRST_CHUNK] <= seconds(chat)
    assert turn.attributes[names.TOTAL_COST] == chat.attributes[names.COST] > 0


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_built_in_and_in_process_tools(api, compare, backend):
    def scenario():
        api.script(Reply("Looking.", tool_use("Bash", {"command": "echo hi"})), Reply(use_nap()), "Done.")
        return run_query(backend=backend)

    spans = compare(scenario)
    assert_tree(
        spans,
        f"""
        invoke_agent
          {CHAT}
          execute_tool Bash
          {CHAT}
          execute_tool {NAP}
          {CHAT}
        """,
    )
    assert_exact(spans, api.billed)
    assert errors(spans) == []
    assert [span.attributes[names.CACHE_OUTCOME] for span in spans.chats] == ["write", "hit", "hit"]


def test_tools_that_queue_start_when_the_one_before_ends(api, compare):
    def scenario():
        api.script(Reply(use_nap(0.3), tool_use("Bash", {"command": "sleep 0.2"}), use_nap(0.1)), "Done.")
        return run_query()

    spans = compare(scenario)
    first, second, third = spans.tools
    assert first.end_time <= second.start_time < second.end_time <= third.start_time
    assert all(seconds(span) >= least for span, least in zip(spans.tools, (0.3, 0.2, 0.1), strict=True))
    assert_exact(spans, api.billed)


def test_read_only_tools_overlap(api, compare):
    look = tool("look", "Looks", {"seconds": float}, ToolAnnotations(readOnlyHint=True))(nap.handler)

    def scenario():
        api.script(Reply(*(tool_use("mcp__app__look", {"seconds": each}) for each in (0.8, 0.3))), "Done.")
        return run_query(settings=options(look))

    spans = compare(scenario)
    slow, quick = spans.tools
    assert slow.start_time <= quick.start_time < quick.end_time < slow.end_time
    assert seconds(quick) >= 0.3
    assert_exact(spans, api.billed)


def test_many_turns_with_compaction_and_clear(api, compare):
    def scenario():
        api.script("One.", "Two.", "<summary>A summary.</summary>", "Three.", "Four.")
        return run_client("first", "second", "/compact", "third", "/clear", "fourth")

    spans = compare(scenario)
    assert list(map(tokens_of_span, spans.chats)) == list(map(tokens_of_bill, api.billed))
    assert [span.attributes.get(names.USAGE_SOURCE) for span in spans.chats] == [
        None,
        None,
        "reconciled",
        None,
        None,
    ]
    assert [span.parent.span_id for span in spans.chats] == [
        spans.agents[n].context.span_id for n in (0, 1, 2, 3, 5)
    ]
    [event] = spans.agents[2].events
    assert (event.name, event.attributes[names.COMPACTION_TRIGGER]) == (names.COMPACTION_EVENT, "manual")
    ids = [span.attributes[names.CONVERSATION_ID] for span in spans.chats]
    assert len(set(ids[:4])) == 1 != len(set(ids))
    assert not any(names.CACHE_CAUSE in span.attributes for span in spans.chats)
    assert errors(spans) == []


def test_automatic_compaction_has_its_own_time_and_tokens(api, compare):
    def scenario():
        full = Reply(use_nap(), usage={"input_tokens": 185_000})
        api.script(full, Reply("<summary>A summary.</summary>", delay=0.3), "Done.")
        return run_query()

    spans = compare(scenario)
    assert list(map(tokens_of_span, spans.chats)) == list(map(tokens_of_bill, api.billed))
    _, compaction, after = spans.chats
    assert compaction.attributes[names.USAGE_SOURCE] == "reconciled"
    assert seconds(compaction) >= 0.3
    assert compaction.end_time <= after.start_time


def test_resume(api, compare):
    def scenario():
        api.script("One.", Reply(use_nap()), "Two.")
        first = run_query()
        return first + run_query("again", options(resume=first[-1].session_id))

    spans = compare(scenario)
    assert_exact(spans, api.billed)
    assert len({span.attributes[names.CONVERSATION_ID] for span in spans.agents + spans.chats}) == 1


def test_an_app_that_wants_partial_messages_gets_them(api, compare):
    def scenario():
        api.script("Hello there, and a good day to you.")
        messages = run_query(settings=options(include_partial_messages=True))
        assert any(type(message).__name__ == "StreamEvent" for message in messages)
        assert isinstance(messages[-1], ResultMessage)
        return messages

    assert_exact(compare(scenario), api.billed)
