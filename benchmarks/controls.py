"""The CPU and the waiting that `--auto-cache` and a budget add to a call, with one worker and with eight.

    python -m benchmarks.controls

The workers share one ledger, as those of a run do, and get their answers from memory. So they call as fast as
they can, which is the worst case for the ledger's lock.
"""

import multiprocessing
import os
import time
from collections import deque
from statistics import fmean
from tempfile import TemporaryDirectory

import otel_claude_agent as oca
from benchmarks.overhead.clients import anthropic_client, as_answer
from benchmarks.overhead.subjects import scratch_variables
from otel_claude_agent.control.ledger import create_ledger
from otel_claude_agent.core.settings import Settings
from otel_claude_agent.enforcement import enforce_settings

CALLS = 200
CONTROLS = {"`--auto-cache`": Settings(auto_cache=True), "`--budget`": Settings(budget=1e9)}


def timed_calls(settings, ledger_folder, message_count):
    """The mean CPU time and elapsed time of a call, in milliseconds."""
    turn = [{"role": role, "content": "Orders ship within two days. " * 20} for role in ("user", "assistant")]
    request = {"model": "claude-sonnet-4-6", "max_tokens": 100, "system": "Be brief. " * 2000}
    tokens = 5000 + 150 * message_count
    usage = {"input_tokens": 10, "cache_read_input_tokens": tokens, "output_tokens": 5}
    reply = {"id": "msg_1", "type": "message", "model": request["model"], "content": [], "usage": usage}
    client = anthropic_client(deque([as_answer(reply)] * (CALLS + 1)), is_async=False, sdk_tracing=True)

    def ask(number):
        question = {"role": "user", "content": f"Where is order {number}?"}
        client.messages.create(**request, messages=[*turn * (message_count // 2), question])

    with oca.instrument(), enforce_settings(settings, ledger_folder):
        ask(-1)
        cpu, elapsed = time.process_time(), time.perf_counter()
        for number in range(CALLS):
            ask(number)
        return (time.process_time() - cpu) / CALLS * 1000, (time.perf_counter() - elapsed) / CALLS * 1000


def measure(settings, workers, message_count):
    with TemporaryDirectory() as folder, multiprocessing.get_context("fork").Pool(workers) as pool:
        create_ledger(folder)
        results = pool.starmap(timed_calls, [(settings, folder, message_count)] * workers, chunksize=1)
    return [fmean(column) for column in zip(*results, strict=True)]


def main():
    headings = " | ".join(f"{name}: CPU, elapsed" for name in CONTROLS)
    print(f"| Added to a traced call, ms | Workers | {headings} |")
    print("|---|--:|--:|--:|")
    for message_count in (20, 200):
        for workers in (1, 8):
            cpu, elapsed = measure(Settings(), workers, message_count)
            results = [measure(settings, workers, message_count) for settings in CONTROLS.values()]
            cells = " | ".join(f"{each[0] - cpu:.2f}, {each[1] - elapsed:.2f}" for each in results)
            print(f"| {message_count} messages | {workers} | {cells} |", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as home:
        variables = scratch_variables(home)
        os.environ.clear()
        os.environ.update(variables)
        main()
