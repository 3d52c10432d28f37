"""The cached share and the time to first text of each adapter, a plain `query()` and claude-code-langchain.

    pip install claude-code-langchain==0.1.0  # Without it, its row is left out.
    python -m benchmarks.adapters

All run against the scripted API, which answers at once: the times are those of the client alone.
"""

import argparse
import asyncio
import contextlib
import importlib.metadata
import importlib.util
import os
import platform
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import claude_agent_sdk as sdk

import otel_claude_agent as oca
from otel_claude_agent.testing import ScriptedAPI, clean_environment
from otel_claude_agent.wire.messages import read_usage

MODEL = "claude-sonnet-4-6"
SYSTEM_TOKENS = 40_000
FRESH, WARM = "`ClaudeAgentChatModel`", "`ClaudeAgentChatModel(warm=1)`"
HAS_PEER = importlib.util.find_spec("claude_code_langchain") is not None
PACKAGES = ("anthropic", "claude-agent-sdk", *["claude-code-langchain"] * HAS_PEER)

Subject = Callable[[str], AsyncIterator[str]]


def handbook(owner: str) -> str:
    """One for each subject, so that none reads what another has cached."""
    rules = (f"Rule {number:05}: be kind to readers.\n" for number in range(SYSTEM_TOKENS // 8))
    return f"The handbook of {owner}.\n" + "".join(rules)


def handbook_file(owner: str) -> Any:
    """A prompt of this size is too long for the string that these take by default."""
    path = Path(f"{owner}.txt").resolve()
    path.write_text(handbook(owner))
    return {"type": "file", "path": str(path)}


def plain_query() -> Subject:
    options = sdk.ClaudeAgentOptions(
        model=MODEL, system_prompt=handbook_file("query"), include_partial_messages=True
    )

    async def ask(question: str) -> AsyncIterator[str]:
        async for message in sdk.query(prompt=question, options=options):
            if isinstance(message, sdk.StreamEvent):
                yield message.event.get("delta", {}).get("text", "")

    return ask


def claude_code_langchain() -> Subject:
    from claude_code_langchain import ChatClaudeCode

    chat = ChatClaudeCode(model=MODEL, system_prompt=handbook_file("langchain"))
    return lambda question: (chunk.text async for chunk in chat.astream(question))


async def first_text_ms(subject: Subject, question: str) -> float:
    start = time.perf_counter()
    arrivals = [time.perf_counter() async for text in subject(question) if text]
    return (arrivals[0] - start) * 1000


async def measure(api: ScriptedAPI, rounds: int) -> None:
    with (
        oca.AnthropicChatModel(MODEL, system=handbook("api")) as direct,
        oca.ClaudeAgentChatModel(MODEL, system=handbook("fresh")) as fresh,
        oca.ClaudeAgentChatModel(MODEL, system=handbook("warm"), warm=1) as warm,
        oca.AgentSession(model=MODEL, system=handbook("session")) as session,
    ):
        subjects: dict[str, Subject] = {
            "`AnthropicChatModel`": direct.astream,
            FRESH: fresh.astream,
            WARM: warm.astream,
            "`AgentSessionChatModel`": oca.AgentSessionChatModel(session).astream,
            "plain `query()`": plain_query(),
        }
        if HAS_PEER:
            subjects["`claude-code-langchain`"] = claude_code_langchain()
        times, shares = defaultdict(list), defaultdict(list)
        for number in range(rounds + 1):
            for name, subject in subjects.items():
                warm.wait_until_warm()
                await asyncio.sleep(0.3)
                elapsed = await first_text_ms(
                    subject, f"{number * 7919:x}{number * 104729:x}: what does the handbook say?"
                )
                usage = read_usage(api.billed[-1]["usage"])
                if number:  # The first round writes the cache and loads the code.
                    times[name].append(elapsed)
                    shares[name].append(usage.cache_read_tokens / usage.input_tokens)
    report(times, shares)


def report(times: dict[str, list[float]], shares: dict[str, list[float]]) -> None:
    print("| | Input read from the cache | First text, ms | Middle half, ms |\n|---|---|---|---|")
    for name, each in times.items():
        low, median, high = statistics.quantiles(each)
        print(f"| {name} | {statistics.mean(shares[name]):.1%} | {median:.0f} | {low:.0f}–{high:.0f} |")
    gain = statistics.median(times[FRESH]) / statistics.median(times[WARM])
    print(f"\nA warm session brings the first text {gain:.1f}x sooner than a fresh one.")
    versions = ", ".join(f"{package} {importlib.metadata.version(package)}" for package in PACKAGES)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {versions}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=11, help="questions for each subject, after the first")
    rounds = max(parser.parse_args().rounds, 2)
    with (
        ScriptedAPI(responder=lambda request: "It says to be kind.") as api,
        tempfile.TemporaryDirectory() as home,
        contextlib.chdir(home),
    ):
        environment = clean_environment(home, api.url)
        os.environ.clear()
        os.environ.update(environment)
        asyncio.run(measure(api, rounds))


if __name__ == "__main__":
    main()
