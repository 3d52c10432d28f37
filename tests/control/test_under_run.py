"""`run --auto-cache`, `--budget` and `--budget-per-trace`, on programs with several processes."""

import json
import os
import signal
import threading

import pytest

from otel_claude_agent.testing import Reply
from tests.support.agents import delegate, use_nap

TEN_CENTS = {"input_tokens": 30_000, "output_tokens": 667, "cache_creation_input_tokens": 0}
ASK = """
    import os, sys
    import httpx

    client = httpx.Client(verify=False, base_url=os.environ["ANTHROPIC_BASE_URL"], timeout=60)

    def ask(text, system="Be brief."):
        body = {"model": "claude-sonnet-4-6", "max_tokens": 50, "system": system}
        client.post("/v1/messages", json={**body, "messages": [{"role": "user", "content": text}]})
"""
WORKER = """
    try:
        for _ in range(100):
            ask(str(os.getpid()), "x" * int(sys.argv[1]))
    except Exception as error:
        print(type(error).__name__, flush=True)
"""
AGENT = """
    import anyio
    from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

    async def main():
        options = ClaudeAgentOptions(model="claude-sonnet-4-6", setting_sources=[], allowed_tools=["Bash"])
        async with ClaudeSDKClient(options) as client:
            try:
                for _ in range(3):
                    await client.query("MAIN")
                    async for _ in client.receive_response():
                        pass
            except Exception as error:
                print(type(error).__name__, flush=True)

    anyio.run(main)
"""


def summary_of(shell):
    return json.loads(shell.otel_claude("report", "--json", "run.jsonl").stdout)["summary"]


def test_eight_workers_stop_within_the_calls_in_flight(shell, api):
    api.responder = lambda request: Reply("Yes.", usage=TEN_CENTS)
    shell.write("worker.py", ASK + WORKER)
    command = "for each in 1 2 3 4 5 6 7 8; do python worker.py 10 & done; wait"
    ran = shell.otel_claude(
        "run", "--budget", "3", "--trace", "--save", "run.jsonl", "--", "sh", "-c", command
    )

    assert ran.stdout.split() == ["BudgetExceededError"] * 8
    assert 30 <= len(api.billed) <= 30 + 7
    assert ran.stderr.count("has used 80% of its budget of $3.00") == 1
    assert "8 refused by a budget" in ran.stderr
    assert summary_of(shell)["refusedCalls"] == 8


def test_the_call_of_a_killed_worker_counts(shell, api):
    def kill_the_caller(request):
        os.kill(int(request.body["messages"][0]["content"]), signal.SIGKILL)
        return "Yes."

    api.responder = kill_the_caller
    shell.write("worker.py", ASK + WORKER)
    command = "for each in 1 2 3; do python worker.py 90000; done"
    ran = shell.otel_claude("run", "--budget", "0.15", "--", "sh", "-c", command)
    assert (len(api.requests), ran.stdout.split()) == (2, ["BudgetExceededError"])


def test_an_agent_and_its_subagents_share_the_budget_with_a_worker(shell, api):
    subagents_are_looping, subagent_calls = threading.Event(), []

    def respond(request):
        first = json.dumps(request.body["messages"][0])
        if "MAIN" in first:
            return Reply(delegate("LOOP one"), delegate("LOOP two"), usage=TEN_CENTS)
        if "LOOP" in first:
            subagent_calls.append(request)
            if len(subagent_calls) >= 4:
                subagents_are_looping.set()
            # An interrupt takes a moment, in which the CLI would get several answers that came at once.
            bash = {**use_nap(), "name": "Bash", "input": {"command": "true"}}
            return Reply(bash, usage=TEN_CENTS, delay=0.5)
        subagents_are_looping.wait(50)
        return Reply("Yes.", usage=TEN_CENTS)

    api.responder = respond
    shell.write("worker.py", ASK + WORKER)
    shell.write("agent.py", AGENT)
    command = "python agent.py & python worker.py 10; wait"
    ran = shell.otel_claude("run", "--budget", "1.5", "--", "sh", "-c", command)

    assert ran.stdout.split() == ["BudgetExceededError"] * 2, ran.stderr
    assert 13 <= len(api.billed) <= 15 + 5


def test_configure_shares_its_budget_with_the_workers_that_it_forks(shell, api):
    api.responder = lambda request: Reply("Yes.", usage=TEN_CENTS)
    forks = """
    import otel_claude_agent as oca

    oca.configure(budget=0.35)
    ask("first")
    client = httpx.Client(verify=False, base_url=client.base_url)
    if os.fork():
        os.wait()
    """
    shell.write("app.py", ASK + forks + WORKER)
    assert shell.run("python", "app.py", "10").stdout.split() == ["BudgetExceededError"] * 2
    assert len(api.billed) == 4


@pytest.mark.parametrize("flag", ["--budget", "--budget-per-trace"])
@pytest.mark.parametrize("limit", ["0", "-1", "nan", "$5", ""])
def test_a_bad_limit_is_refused_before_the_program_starts(cli, flag, limit):
    refused = cli("run", flag, limit, "--", "no-such-program")
    assert (refused.status, "must be a positive number" in refused.err) == (2, True)


def test_a_budget_that_could_not_be_kept_is_refused_before_the_program_starts(shell):
    refused = shell.otel_claude("run", "--budget", "1", "--", "python", "-I", "-c", "print('ran')")
    assert (refused.returncode, refused.stdout, "python -I" in refused.stderr) == (2, "", True)


def test_the_summary_says_what_auto_cache_saved(shell, api):
    api.responder = lambda request: "Yes."
    shell.write("app.py", ASK + '\n    for number in range(20):\n        ask(str(number), "rule " * 8000)\n')
    ran = shell.otel_claude("run", "--auto-cache", "--trace", "--save", "run.jsonl", "--", "python", "app.py")

    summary = summary_of(shell)
    unchanged_usd = (summary["tokensIn"] * 3 + summary["tokensOut"] * 15) / 1e6
    assert summary["autoCacheSavedUsd"] == pytest.approx(unchanged_usd - summary["costUsd"])
    assert summary["costUsd"] < 0.3 * unchanged_usd
    assert "--auto-cache saved $0.42" in ran.stderr
