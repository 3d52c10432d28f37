"""Time and memory of pricing and judging a call: `python -m benchmarks.cache_miss`. No network."""

import json
import platform
import random
import statistics
import time
import tracemalloc

from otel_claude_agent.core.records import SentRequest
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.pricing.prices import Prices
from tests.support.conversations import Worker

tariff_for = Prices().tariff_for

MODEL = "claude-sonnet-4-6"
MARK = {"cache_control": {"type": "ephemeral"}}
WORDS = ["order", "refund", "ship", "policy", "the", "customer", "must", "never", "within", '"days"', "of\n"]
TURNS = 100


def prose(seed, length):
    return " ".join(random.Random(str(seed)).choices(WORDS, k=length // 4))[:length]


def message(index, text, mark=None):
    role = ("user", "assistant")[index % 2]
    return {"role": role, "content": [{"type": "text", "text": text, **mark}] if mark else text}


def conversation(count, length=330, seed=0):
    return [message(index, prose((seed, index), length)) for index in range(count)]


def marked(messages):
    return [*messages[:-1], message(len(messages) - 1, messages[-1]["content"], MARK)]


def system(text):
    return [{"type": "text", "text": text, **MARK}]


TOOLS = [
    {"name": f"t{n}", "description": prose(n, 600), "input_schema": {"type": "object"}} for n in range(20)
]
HANDBOOK = prose("handbook", 8000)
LONG = conversation(199 + 2 * TURNS)


def request(messages, **fields):
    params = {"max_tokens": 100, "messages": messages, "model": MODEL, **fields}
    body = json.dumps(params, ensure_ascii=False, separators=(",", ":")).encode()
    now = time.time_ns()
    return SentRequest(body, params, MODEL, ("endpoint", "key"), None, now, now)


def small_uncached(turn):
    return request(conversation(1, 40)), Usage(15, 5)


def hit(turn):
    return request(marked(LONG[:199]), system=HANDBOOK, tools=TOOLS), Usage(3, 5, 22_000)


def growing_marked(turn):
    usage = Usage(3, 5, 22_000 + 165 * turn, 165)
    return request(marked(LONG[: 199 + 2 * turn]), system=HANDBOOK, tools=TOOLS), usage


def repeated_unmarked(turn):
    return request(LONG[:199], system=HANDBOOK, tools=TOOLS), Usage(22_000, 5)


def growing_unmarked(turn):
    return request(LONG[: 199 + 2 * turn], system=HANDBOOK, tools=TOOLS), Usage(22_000 + 165 * turn, 5)


def new_question_unmarked(turn):
    return request(conversation(1, seed=turn), system=HANDBOOK, tools=TOOLS), Usage(5100, 5)


def too_short(turn):
    return request(conversation(1, 40), system=system(HANDBOOK[:2000])), Usage(515, 5)


def unrelated_write(turn):
    return request(conversation(1), system=system(prose(turn, 80_000))), Usage(80, 5, 0, 20_000 + turn)


def new_document(is_cached):
    def call(turn):
        document = [message(0, prose(turn, 9000))]
        if is_cached:
            return request(document, system=system(HANDBOOK), **MARK), Usage(3, 5, 2000, 2250)
        return request(document, system="Summarise this."), Usage(2260, 5)

    return call


def eight_chats(turn):
    messages = marked(conversation(1 + turn // 8 * 2, seed=turn % 8))
    return request(messages, system=system(HANDBOOK * 3)), Usage(
        3, 5, 6000 + max(165 * (turn // 8) - 82, 0), 165 if turn > 7 else 83
    )


def timestamp(messages):
    def call(turn):
        sent = request(marked(messages), system=system(f"{turn} {HANDBOOK}"), tools=TOOLS)
        return sent, Usage(3, 5, 0, len(sent.body) // 4)

    return call


def edit_of_one_text(text):
    def call(turn):
        return request(conversation(1), system=system(f"{text}{turn}")), Usage(80, 5, 0, len(text) // 4)

    return call


def measure(label, call, cause, turns=TURNS):
    worker, micros = Worker(), []
    for turn in range(turns):
        sent, usage = call(turn)
        start = time.thread_time_ns()
        verdict = worker.judge(sent, usage)
        micros.append((time.thread_time_ns() - start) / 1000)
        assert turn == 0 or verdict.cause == cause, (label, verdict)
    median, worst = statistics.median(micros[1:]), max(micros[1:])
    print(f"{label:44} {len(sent.body) / 1000:9,.1f} KB {median:11,.1f} us {worst:11,.1f} us")


def measure_pricing(calls=100_000):
    usage = Usage(245, 42, 9000, 300)
    start = time.process_time()
    tariff_for(MODEL)
    print(f"loading the price table: {(time.process_time() - start) * 1000:.0f} ms")
    start = time.process_time()
    for _ in range(calls):
        tariff = tariff_for(MODEL, "anthropic")
        tariff.cost(usage)
        tariff.saved(usage)
    print(f"tariff_for + cost + saved: {(time.process_time() - start) / calls * 1e6:.2f} us")


def measure_memory(calls=600):
    text = prose("memory", 500_000)
    tracemalloc.start()
    worker = Worker()
    for turn in range(calls):
        sent = request([message(0, f"{turn} {text}", turn % 2 and MARK)], system=f"{turn} {text}")
        worker.judge(sent, Usage(3, 5, 0, 250_000) if turn % 2 else Usage(250_000, 5))
    print(f"peak over {calls} different 1 MB prompts: {tracemalloc.get_traced_memory()[1] / 2**20:.0f} MB")
    tracemalloc.stop()


def main():
    print(f"Python {platform.python_version()}, {platform.machine()}")
    measure_pricing()
    print(f"{'judge':44} {'body':>12} {'median':>14} {'worst':>14}")
    measure("small uncached call", small_uncached, None)
    measure("hit", hit, None)
    measure("growing marked conversation", growing_marked, None)
    measure("same unmarked request", repeated_unmarked, "no_breakpoint")
    measure("growing unmarked conversation", growing_unmarked, "no_breakpoint")
    measure("unmarked system prompt, new questions", new_question_unmarked, "no_breakpoint")
    measure("marked but too short", too_short, "too_short")
    measure("eight chats on one system prompt", eight_chats, None)
    measure("a new 1,500-word text, unmarked", new_document(is_cached=False), None)
    measure("a new 1,500-word text, automatic caching", new_document(is_cached=True), None)
    measure("miss on every call, one message", timestamp(LONG[:1]), "system_changed")
    measure("first write of unrelated prompts", unrelated_write, None)
    measure("miss on every call, 199 messages", timestamp(LONG[:199]), "system_changed")
    for megabytes in (1, 10):
        measure("miss in one long text", edit_of_one_text(prose(0, megabytes * 950_000)), "system_changed", 8)
        messages = conversation(megabytes * 1000 - 1, 920)
        measure(f"miss with {len(messages):,} messages", timestamp(messages), "system_changed", 8)
    measure_memory()


if __name__ == "__main__":
    main()
