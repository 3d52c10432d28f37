"""Subagents, on the real CLI."""

import anyio
import pytest
from claude_agent_sdk import (
    ClaudeSDKClient,
)

from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply, tool_use
from tests.support.agents import (
    CHAT,
    NAP,
    SUBAGENT,
    ask,
    assert_exact,
    assert_same_sums,
    assert_tree,
    delegate,
    errors,
    options,
    run_query,
    script_by_prompt,
    seconds,
    tokens_of_bill,
    tokens_of_span,
    use_nap,
)


@pytest.mark.parametrize("forward", [False, True])
def test_foreground_and_nested_subagents(api, compare, forward):
    def scenario():
        script_by_prompt(
            api,
            MAIN=[Reply(delegate("CHILD")), "All done."],
            CHILD=[Reply("Passing it on.", delegate("NESTED"), event_delay=0.02), "The child is done."],
            NESTED=[Reply(use_nap(0.1), tool_use("Missing")), Reply("The nested one is done.", delay=0.2)],
        )
        return run_query(settings=options(forward_subagent_text=True) if forward else None)

    spans = compare(scenario, in_order=False)
    assert_tree(
        spans,
        f"""
        invoke_agent
          {CHAT}
          execute_tool Agent
            {SUBAGENT}
              {CHAT}
              execute_tool Agent
                {SUBAGENT}
                  {CHAT}
                  execute_tool {NAP}
                  execute_tool Missing
                  {CHAT}
              {CHAT}
          {CHAT}
        """,
    )
    assert_exact(spans, api.billed)
    assert errors(spans) == [("execute_tool Missing", "unknown_tool")]
    assert seconds(spans.chats[3]) >= 0.2
    total = sum(span.attributes[names.COST] for span in spans.chats)
    assert spans.agents[0].attributes[names.TOTAL_COST] == pytest.approx(total)


def test_background_subagent(api, compare):
    def scenario():
        script_by_prompt(
            api,
            MAIN=[Reply(delegate("CHILD", background=True)), "It has started.", "It has reported."],
            CHILD=[Reply(use_nap(), delay=1), "The child is done."],
        )
        return run_query()

    spans = compare(scenario, in_order=False)
    assert_tree(
        spans,
        f"""
        invoke_agent
          {CHAT}
          execute_tool Agent
            {SUBAGENT}
              {CHAT}
              execute_tool {NAP}
              {CHAT}
          {CHAT}
          {CHAT}
        """,
    )
    assert_exact(spans, api.billed)
    assert errors(spans) == []
    turn, subagent = spans.agents
    assert spans.tools[0].end_time < subagent.end_time < turn.end_time


def test_a_turn_asked_while_a_background_subagent_runs(api, spans):
    async def main():
        async with ClaudeSDKClient(options()) as client:
            await ask(client)
            await ask(client, "meanwhile")
            assert len(spans.agents) == 1
            [message async for message in client.receive_response()]
            assert len(spans.agents) == 3

    script_by_prompt(
        api,
        MAIN=[
            Reply(delegate("CHILD", background=True)),
            "It has started.",
            "Still here.",
            "It has reported.",
        ],
        CHILD=[Reply(use_nap(2)), "The child is done."],
    )
    anyio.run(main)
    assert_exact(spans, api.billed)
    assert [
        sum(chat.parent.span_id == run.context.span_id for chat in spans.chats) for run in spans.agents
    ] == [3, 2, 1]


@pytest.mark.parametrize("delay", [0, 0.3])
@pytest.mark.parametrize("background", [False, True])
def test_subagents_behind_a_gateway_that_gives_every_answer_one_id(api, spans, background, delay):
    def relayed(*blocks):
        return Reply(*blocks, fields={"id": "relay"}, delay=delay)

    def work(*last):
        return [
            relayed("First.", tool_use("Missing"), use_nap()),
            relayed(use_nap()),
            *last,
            relayed("Rested."),
        ]

    script_by_prompt(
        api,
        MAIN=[relayed(delegate("ONE", background=background), delegate("TWO")), relayed("Done.")],
        ONE=work(),
        TWO=work(relayed("Passing it on.", delegate("NESTED"))),
        NESTED=work(),
    )
    run_query()
    assert_exact(spans, api.billed)
    assert all(names.PROMPT in span.attributes for span in spans.chats)
    subagents = [run for run in spans.agents if run.parent]
    made = [sum(chat.parent.span_id == run.context.span_id for chat in spans.chats) for run in subagents]
    assert sorted(made) == [3, 3, 4]


def test_without_transcripts_the_sums_are_still_exact(api, compare):
    def scenario():
        script_by_prompt(
            api, MAIN=[Reply(delegate("CHILD")), "Done."], CHILD=[Reply(use_nap()), "Child done."]
        )
        return run_query(settings=options(extra_args={"no-session-persistence": None}))

    spans = compare(scenario)
    assert_same_sums(spans, api.billed)
    [seen] = [span for span in spans.chats if span.attributes.get(names.USAGE_PARTIAL)]
    assert tokens_of_span(seen) == (*tokens_of_bill(api.billed[1])[:3], None)
    assert [span.attributes.get(names.USAGE_SOURCE) for span in spans.chats].count("reconciled") == 1
