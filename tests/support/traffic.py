"""Made-up traffic of many kinds, and its input bill on the scripted cache under a rule for breakpoints."""

import heapq
import itertools
import random
from typing import NamedTuple

from otel_claude_agent.control.allowance import Allowance
from otel_claude_agent.control.ledger import Ledger
from otel_claude_agent.control.placement import BreakpointPlacer
from otel_claude_agent.testing import text, tool_use
from otel_claude_agent.testing.prompt_cache import PromptCache
from otel_claude_agent.wire.breakpoints import with_breakpoints
from otel_claude_agent.wire.messages import read_usage
from otel_claude_agent.wire.routes import MESSAGES

MODEL = "claude-sonnet-4-6"
MARK = {"cache_control": {"type": "ephemeral"}}
CALL_SECONDS = 2
START_SECONDS = 10**6


class Call(NamedTuple):
    at: float
    request: dict
    conversation: float = 0


def prose(draw, tokens):
    return f"{draw.getrandbits(64):016x}".ljust(4 * tokens, "x")


def request_of(system, messages, **more):
    return {"model": MODEL, "system": [text(system)], "messages": list(messages), **more}


def user(*texts):
    return {"role": "user", "content": [*map(text, texts)]}


def chat(draw, turns=20, system_tokens=6000, turn_tokens=100, pause=10, *, system=None, window=None):
    system, history, at, name = system or prose(draw, system_tokens), [], draw.uniform(0, 20), draw.random()
    for _ in range(turns):
        history.append(user(prose(draw, turn_tokens)))
        yield Call(at, request_of(system, history[-window:] if window else history), name)
        history.append({"role": "assistant", "content": [text(prose(draw, turn_tokens))]})
        at += CALL_SECONDS + draw.expovariate(1 / pause)


def tool_loop(draw, turns=20, system_tokens=1500, turn_tokens=800, pause=1):
    tools = [{"name": f"tool{n}", "description": prose(draw, 200), "input_schema": {}} for n in range(6)]
    system, history, name = prose(draw, system_tokens), [user(prose(draw, 50))], draw.random()
    for turn in range(turns):
        yield Call(turn * (CALL_SECONDS + pause), request_of(system, history, tools=tools), name)
        call = tool_use("tool0", id=f"toolu_{turn}")
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": prose(draw, turn_tokens)}
        history += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]


def many_chats(draw, turns=60, system_tokens=2000, turn_tokens=300, pause=30):
    system = prose(draw, system_tokens)
    while turns > 0:
        length, start = min(draw.randint(1, 12), turns), draw.uniform(0, 600)
        for call in chat(draw, length, 0, turn_tokens, pause, system=system):
            yield call._replace(at=call.at + start)
        turns -= length


def slow_chats(draw, turns=60, system_tokens=2000, turn_tokens=300, pause=0):
    return many_chats(draw, turns, system_tokens, turn_tokens, 240 + pause)


def private_chats(draw, turns=60, system_tokens=4000, turn_tokens=100, pause=10):
    """Short, and each under a system prompt of its own."""
    while turns > 0:
        length, start = min(draw.randint(1, 5), turns), draw.uniform(0, 300)
        for call in chat(draw, length, system_tokens, turn_tokens, pause):
            yield call._replace(at=call.at + start)
        turns -= length


def sliding_window(draw, turns=60, system_tokens=1500, turn_tokens=400, pause=10):
    return chat(draw, turns, system_tokens, turn_tokens, pause, window=9)


def popular_documents(draw, turns=200, system_tokens=500, turn_tokens=4000, pause=5):
    system, documents = prose(draw, system_tokens), [prose(draw, turn_tokens) for _ in range(50)]
    for turn in range(turns):
        [document] = draw.choices(documents, [1 / rank for rank in range(1, 51)])
        yield Call(turn * pause, request_of(system, [user(document, prose(draw, 20))]), draw.random())


def one_off_texts(draw, turns=60, system_tokens=50, turn_tokens=4000, pause=5):
    system = prose(draw, system_tokens)
    for turn in range(turns):
        yield Call(turn * pause, request_of(system, [user(prose(draw, turn_tokens))]), draw.random())


def cold_bursts(draw, turns=64, system_tokens=4000, turn_tokens=50, pause=0):
    system = prose(draw, system_tokens)
    for turn in range(turns):
        at = turn // 8 * (600 + pause) + draw.random() / 10
        yield Call(at, request_of(system, [user(prose(draw, turn_tokens))]), draw.random())


def moving_timestamp(draw, turns=40, system_tokens=3000, turn_tokens=200, pause=10):
    for call in chat(draw, turns, system_tokens, turn_tokens, pause):
        stamped = f"{call.at:.3f} {call.request['system'][0]['text']}"
        yield call._replace(request={**call.request, "system": [text(stamped)]})


def cached_system_prompt(draw, turns=60, system_tokens=2000, turn_tokens=300, pause=30):
    for call in many_chats(draw, turns, system_tokens, turn_tokens, pause):
        yield call._replace(request={**call.request, "system": [{**call.request["system"][0], **MARK}]})


def cached_throughout(draw, turns=60, system_tokens=2000, turn_tokens=300, pause=30):
    for call in cached_system_prompt(draw, turns, system_tokens, turn_tokens, pause):
        yield call._replace(request={**call.request, **MARK})


KINDS = [
    *(chat, tool_loop, many_chats, slow_chats, private_chats, sliding_window, popular_documents),
    *(one_off_texts, cold_bursts, moving_timestamp, cached_system_prompt, cached_throughout),
]


def random_mix(seed):
    """30 calls or more of up to four kinds and of any size, and how many workers send them."""
    draw, calls = random.Random(seed), []
    kinds = draw.choices(KINDS, k=draw.randint(1, 4))
    while len(calls) < 30:
        for kind in kinds:
            sizes = int(10 ** draw.uniform(1.5, 4.2)), int(10 ** draw.uniform(1.3, 3.5))
            start, pause = draw.uniform(0, 200), 10 ** draw.uniform(-0.5, 2.6)
            calls += [
                call._replace(at=call.at + start) for call in kind(draw, draw.randint(2, 30), *sizes, pause)
            ]
    return calls, draw.choice([1, 1, 2, 4, 8, 16, 32])


class Unchanged:
    """A rule for breakpoints. `send` gives the request to send, and what to call with its usage."""

    def send(self, call):
        return call.request, lambda usage: None


class AutoCache:
    """The workers have a planner each. They share one allowance, as those of a run do, unless told not to."""

    def __init__(self, workers=1, *, is_sticky=False, shares_allowance=True):
        self._now, self._is_sticky, self._draw, shared = 0, is_sticky, random.Random(0), Ledger()
        self.saved_tokens = 0.0
        self._workers = [
            (
                BreakpointPlacer(clock_ns=self._clock_ns),
                Allowance(shared if shares_allowance else Ledger(), MODEL),
            )
            for _ in range(workers)
        ]

    def _clock_ns(self):
        return round((START_SECONDS + self._now) * 1e9)

    def send(self, call):
        self._now = call.at
        turn = call.conversation if self._is_sticky else self._draw.random()
        placer, allowance = self._workers[int(turn * len(self._workers))]
        placement = placer.place(call.request, MODEL, allowance=allowance)

        def settle(usage):
            self.saved_tokens += cost_of(placer.settle(placement, usage)) - cost_of(usage)

        return with_breakpoints(MESSAGES, call.request, placement.additions), settle


def cost_of(usage):
    return usage.fresh_tokens + 1.25 * usage.cache_write_tokens + 0.1 * usage.cache_read_tokens


def input_bill(calls, rule, *, lost_writes=0.0):
    """In fresh tokens. `lost_writes` is the share of calls that meet a cache with nothing in it."""
    cache, running, bill, draw, order = PromptCache(1024), [], 0.0, random.Random(0), itertools.count()
    for call in sorted(calls, key=lambda call: call.at):
        while running and running[0][0] <= call.at:
            _, _, settle, usage = heapq.heappop(running)
            settle(usage)
        request, settle = rule.send(call)
        cache.clock_offset = call.at
        workspace = str(next(order)) if draw.random() < lost_writes else ""
        usage = read_usage(cache.bill(request, workspace, CALL_SECONDS / 2))
        heapq.heappush(running, (call.at + CALL_SECONDS, next(order), settle, usage))
        bill += cost_of(usage)
    for _, _, settle, usage in sorted(running):
        settle(usage)
    return bill


def share_of_bill(calls, rule, **options):
    calls = list(calls)
    return input_bill(calls, rule, **options) / input_bill(calls, Unchanged(), **options)
