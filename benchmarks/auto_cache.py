"""The input bill under `--auto-cache` against the unchanged program's, beside three other rules.

    python -m benchmarks.auto_cache [MIXES]

Every figure comes from the scripted cache, which is a model of the documented one.
"""

import itertools
import json
import random
import statistics
import sys
from collections import defaultdict

from otel_claude_agent.testing.prompt_cache import LIFETIMES, count_tokens
from otel_claude_agent.wire.breakpoints import NewBreakpoint, with_breakpoints
from otel_claude_agent.wire.routes import MESSAGES
from tests.support.traffic import KINDS, MARK, AutoCache, Unchanged, input_bill, random_mix, share_of_bill


class AutomaticCaching:
    def send(self, call):
        return {**call.request, **MARK}, lambda usage: None


class SystemAndLastMessage:
    def send(self, call):
        messages = call.request["messages"]
        last = NewBreakpoint("messages", len(messages) - 1, len(messages[-1]["content"]) - 1)
        return with_breakpoints(
            MESSAGES, call.request, [NewBreakpoint("system", 0), last]
        ), lambda usage: None


def bill_with_foresight(calls):
    """A lower bound: each block is written if it will be read in time, with any number of breakpoints."""
    sendings = defaultdict(list)
    for call in sorted(calls, key=lambda call: call.at):
        request, prefix = call.request, 0
        said = [block for message in request["messages"] for block in message["content"]]
        for block in (*request.get("tools", ()), *request["system"], *said):
            plain = {name: value for name, value in block.items() if name != "cache_control"}
            prefix = hash((prefix, json.dumps(plain)))
            sendings[prefix, count_tokens(plain)].append(call.at)
    return sum(tokens * _least_cost(times) for (_, tokens), times in sendings.items())


def _least_cost(times):
    runs = [1]
    for earlier, later in itertools.pairwise(times):
        if later - earlier < LIFETIMES["5m"]:
            runs[-1] += 1
        else:
            runs.append(1)
    return sum(min(length, 1.25 + 0.1 * (length - 1)) for length in runs)


def print_kinds():
    print(
        "| Traffic | Calls | Automatic caching | System and last message | `--auto-cache` | With foresight |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for kind in KINDS:
        calls = list(kind(random.Random(1)))
        shares = [
            share_of_bill(calls, rule()) for rule in (AutomaticCaching, SystemAndLastMessage, AutoCache)
        ]
        shares.append(bill_with_foresight(calls) / input_bill(calls, Unchanged()))
        print(f"| {kind.__name__} | {len(calls)} | {' | '.join(f'{share:.2f}' for share in shares)} |")


def print_mixes(count):
    setups = {
        "The workers of one run": (True, 0.0),
        "The same, with a third of the calls finding the cache empty": (True, 1 / 3),
        "Workers that share nothing": (False, 0.0),
    }
    print(f"\n| {count:,} mixes | Median | Worst | Its seed |\n|---|--:|--:|--:|")
    for name, (shares_allowance, lost_writes) in setups.items():
        shares = []
        for seed in range(count):
            calls, workers = random_mix(seed)
            rule = AutoCache(workers, is_sticky=seed % 2 == 0, shares_allowance=shares_allowance)
            shares.append(share_of_bill(calls, rule, lost_writes=lost_writes))
        worst = max(shares)
        print(
            f"| {name} | {statistics.median(shares):.2f} | {worst:.3f} | {shares.index(worst)} |", flush=True
        )


if __name__ == "__main__":
    print_kinds()
    print_mixes(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
