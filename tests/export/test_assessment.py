"""Under `run`, the delivery process prices and judges calls. The spans must be as if the program had."""

import json

import pytest

from otel_claude_agent.testing import Reply, tool_use
from tests.support.programs import attribute, saved_chats, saved_spans, write_app

HANDBOOK = "Orders ship within two days, and refunds take a week. " * 300
PRELUDE = f"""
import otel_claude_agent as oca
from otel_claude_agent.cache.judge import CacheJudge

judged, judge = [], CacheJudge.judge
CacheJudge.judge = lambda *arguments: judged.append(1) or judge(*arguments)

def ask_at(hour, **options):
    text = f"It is {{hour}} o'clock.\\n{HANDBOOK}"
    return ask(system=[{{"type": "text", "text": text, "cache_control": {{"type": "ephemeral"}}}}], **options)
"""
LISTEN = "oca.instrument(listeners=[oca.ChatModelListener()])\n"
VARYING = (
    "claude_agent.run.id",
    "claude_agent.prompt",
    "claude_agent.request.fingerprint",
    "code.line.number",
    "gen_ai.response.id",
    "anthropic.request.id",
    "gen_ai.response.time_to_first_chunk",
    "gen_ai.tool.call.id",
    "process.pid",
    "claude_agent.code.callers",
)


def run(shell, program):
    """What the program printed."""
    (shell.folder / "run.jsonl").unlink(missing_ok=True)
    write_app(shell, PRELUDE + program)
    finished = shell.otel_claude("run", "--save", "run.jsonl", "python", "app.py")
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()


def comparable(span):
    attributes = {each["key"]: each["key"] in VARYING or each["value"] for each in span["attributes"]}
    return (
        span["name"],
        attributes,
        [(event["name"], event["attributes"]) for event in span.get("events", ())],
    )


def usage(fresh=10, read=0, written=0, **more):
    counts = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"input_tokens": fresh, "output_tokens": 5, **counts, **more}


def test_the_spans_are_the_same_whichever_process_assesses(shell, api):
    passes = [{"type": "compaction", **usage(900)}, {"type": "message", **usage(40)}]
    replies = [
        Reply("A write", usage=usage(written=4000)),
        Reply("A miss", usage=usage(written=4000)),
        Reply("A hit, streamed", usage=usage(read=4000)),
        Reply("Long, with no beta", usage=usage(250_000), fields={"model": "claude-sonnet-4-5"}),
        Reply("Two passes", usage=usage(40, iterations=passes)),
        Reply("A gateway's cost", usage=usage(cost=0.25), fields={"model": "an-alias"}),
        Reply("A count past 64 bits", usage=usage(2**70)),
    ]
    program = """
ask_at(1), ask_at(2), list(ask_at(2, stream=True)), ask(), ask(), ask(), ask()
print(len(judged))
"""
    runs = []
    for setup in ("", LISTEN):
        api.script(*replies)
        runs.append((run(shell, setup + program), [*map(comparable, saved_spans(shell))]))
    (judged_alone, spans), (judged_for_a_listener, expected) = runs

    assert spans == expected
    assert len(spans) == len(replies)
    # The last call cannot be handed over.
    assert (judged_alone, judged_for_a_listener) == ("1", "6")
    _, miss, _, long, *_ = saved_chats(shell)
    assert attribute(miss, "claude_agent.cache.cause") == "system_changed"
    assert [event["name"] for event in miss["events"]] == ["claude_agent.cache.miss"]
    assert attribute(long, "claude_agent.cost.usd") == pytest.approx((250_000 * 3 + 5 * 15) / 1e6)


def test_an_agents_total_is_the_sum_of_calls_that_were_priced_elsewhere(shell, api):
    api.script(Reply(tool_use("search", {})), "Done")
    program = """
@anthropic.beta_tool
def search() -> str:
    "Searches."
    return "Nothing"

messages = [{"role": "user", "content": "Hello"}]
runner = anthropic.Anthropic().beta.messages.tool_runner
runner(model="claude-sonnet-4-6", max_tokens=9, messages=messages, tools=[search]).until_done()
"""
    run(shell, program)
    costs = [attribute(chat, "claude_agent.cost.usd") for chat in saved_chats(shell)]
    assert len(costs) == 2
    assert attribute(saved_spans(shell)[-1], "claude_agent.cost.total_usd") == pytest.approx(sum(costs))


@pytest.mark.parametrize("setup", ["", LISTEN], ids=["alone", "with a listener"])
def test_a_miss_between_two_workers_gets_its_cause(shell, api, setup):
    api.responder = lambda request: "Hi"
    program = """
for hour in (1, 2):
    if os.fork() == 0:
        ask_at(hour)
        os._exit(0)
    os.wait()
"""
    shell.environment["OTEL_CLAUDE_FINGERPRINT_KEY"] = "one key for all the workers of this test"
    run(shell, setup + program)
    first, second = saved_chats(shell)
    assert attribute(first, "claude_agent.cache.cause") is None
    assert attribute(second, "claude_agent.cache.cause") == "system_changed"
    assert [event["name"] for event in second["events"]] == ["claude_agent.cache.miss"]


def test_the_programs_own_prices_decide_the_cost_and_the_loss(shell, api):
    api.script(*[Reply("Hi", usage=usage(0, written=4000))] * 2)
    rates = {"input": 100, "output": 0, "cache_read": 0, "cache_write": 100}
    shell.write("prices.json", json.dumps({"claude-sonnet-4-6": rates}))
    run(shell, "oca.instrument(prices='prices.json')\nask_at(1), ask_at(2)")
    miss = saved_chats(shell)[1]
    assert attribute(miss, "claude_agent.cost.usd") == pytest.approx(0.4)
    assert attribute(miss, "claude_agent.cache.lost_usd") == pytest.approx(0.4, rel=0.05)
