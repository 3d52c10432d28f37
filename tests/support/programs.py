"""Unmodified programs, and ways to read what a run of one left behind."""

import json
import textwrap
import time

import psutil

from otel_claude_agent.testing import Reply, tool_use

PRELUDE = """
import os, sys
import anthropic

def ask(**options):
    messages = options.pop("messages", [{"role": "user", "content": "Hello"}])
    client = anthropic.Anthropic()
    return client.messages.create(model="claude-sonnet-4-6", max_tokens=9, messages=messages, **options)

def tool_loop():
    call = ask().content[0]
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "ROWS"}
    return ask(messages=[{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}])
"""
ARGUMENTS = {"sql": "SELECT 1", "password": "hunter2"}


def write_app(shell, body, name="app.py"):
    return shell.write(name, PRELUDE + textwrap.dedent(body))


def script_tool_loop(api, arguments=ARGUMENTS):
    api.script(Reply(tool_use("run_query", arguments)), "The answer")


def saved_spans(shell):
    lines = (shell.folder / "run.jsonl").read_text().splitlines()
    resources = (resource for line in lines if line for resource in json.loads(line)["resourceSpans"])
    return [span for resource in resources for scope in resource["scopeSpans"] for span in scope["spans"]]


def saved_chats(shell):
    return [span for span in saved_spans(shell) if span["name"].startswith("chat")]


def attribute(span, name):
    values = [next(iter(each["value"].values())) for each in span["attributes"] if each["key"] == name]
    return values[0] if values else None


# It imports no SDK of Claude's, and so starts ten times sooner.
LIGHT_PRELUDE = """
import os, signal, sys, time
import otel_claude_agent as oca

@oca.traced_tool
def step(inside=lambda: None, text=""):
    return inside()

def say(line):
    print(line, flush=True)
"""


def write_light_app(shell, body, name="app.py"):
    return shell.write(name, LIGHT_PRELUDE + textwrap.dedent(body))


def error_types(shell):
    return [attribute(span, "error.type") for span in saved_spans(shell)]


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    raise TimeoutError


def delivery_processes(shell):
    """Those of this test alone, which are in its folder."""
    found = psutil.process_iter(["cmdline", "cwd"])
    return [
        process
        for process in found
        if process.info["cwd"] == str(shell.folder)
        and "otel_claude_agent.launch.delivery" in process.info["cmdline"]
    ]
