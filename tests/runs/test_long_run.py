"""A run of 500 steps with one huge tool result, a loop and a miss: each is found within two commands."""

import json
import os
import re
import subprocess
import sys

import pytest

from otel_claude_agent.testing import Reply, ScriptedAPI, clean_environment, tool_use

ROUNDS, HUGE, LOOP, MISS = 250, 60, range(120, 132), 200
AGENT = f"""
import anthropic

client, cached = anthropic.Anthropic(), {{"type": "ephemeral"}}
names = ("read_file", "grep", "dump_table", "poll_job", "send_fax")
tools = [{{"name": name, "description": name * 20, "input_schema": {{"type": "object"}}}} for name in names]
messages = [{{"role": "user", "content": "Background. " * 100 + "Why is the job late?"}}]
for number in range({ROUNDS} + 1):
    system = f"Shift {{1 + (number >= {MISS})}}. " + "Follow the handbook. " * 400
    reply = client.messages.create(
        model="claude-sonnet-4-6", max_tokens=99, system=system, tools=tools, messages=messages,
        cache_control=cached,
    )
    if reply.stop_reason == "tool_use":
        use = reply.content[0]
        output = "row,of,the,table\\n" * 3000 + "THE LAST ROW" if use.name == "dump_table" else "nothing new"
        result = {{"type": "tool_result", "tool_use_id": use.id, "content": output}}
        messages.append({{"role": "assistant", "content": [use.to_dict()]}})
        messages.append({{"role": "user", "content": [result]}})
"""


def respond(request):
    number = len(request.body["messages"]) // 2
    if number == ROUNDS:
        return "The queue is stuck."
    if number in LOOP:
        return Reply(tool_use("poll_job", {"job": 7}))
    name = "dump_table" if number == HUGE else ("read_file", "grep")[number * number % 7 % 2]
    return Reply(tool_use(name, {"path": f"file{number}"}))


def step_of_call(number):
    """Step 1 is the agent, and each round has a model call and a tool."""
    return 2 * number + 2


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The files of the run with content and without."""
    folder = tmp_path_factory.mktemp("long")
    (folder / "agent.py").write_text(AGENT)
    for name, flags in (("plain", ()), ("content", ("--capture-content",))):
        with ScriptedAPI(responder=respond) as api:
            command = (
                "-m",
                "otel_claude_agent",
                "run",
                "--save",
                name,
                *flags,
                "--",
                sys.executable,
                "agent.py",
            )
            subprocess.run(
                [sys.executable, *command], cwd=folder, env=clean_environment(folder, api.url), check=True
            )
    return {name: os.fspath(folder / name) for name in ("plain", "content")}


def test_the_report_names_all_three_with_content_off(saved, cli, report):
    text = " ".join(cli("report", saved["plain"]).out.split())
    huge = re.search(r"dump_table, step (\d+): ([\d,]+) tokens, sent (\d+) times, \$", text)
    assert (int(huge[1]), int(huge[3])) == (step_of_call(HUGE + 1), ROUNDS - HUGE)
    assert int(huge[2].replace(",", "")) > 10_000
    assert f"poll_job was called 12 times with the same arguments, from step {step_of_call(LOOP[1])}" in text
    assert f"system[0] changed at character 6 {step_of_call(MISS)} 1 $" in text
    assert "1 tool was offered and never called (send_fax)" in text
    found = report(saved["plain"])
    assert sum(part["costUsd"] for part in found["parts"]) == pytest.approx(found["summary"]["costUsd"])
    assert found["parts"][0].items() >= {"kind": "tool_result", "name": "dump_table"}.items()
    assert [row["modelCalls"] for row in found["conversations"]] == [ROUNDS + 1]


def test_the_tree_fits_a_screen_and_keeps_all_three_in_sight(saved, cli):
    shown = cli("show", saved["content"], columns=100).out
    assert len(shown.splitlines()) < 60
    assert re.search(rf"{step_of_call(HUGE) + 1} ├ \S+ dump_table.*?the prompt grew by 1\d,\d+", shown, re.S)
    assert re.search(
        r"poll_job.*\n.*args: job=7\n(.*\n){1,3}.*1[01] more times with the same arguments", shown
    )
    assert re.search(rf"{step_of_call(MISS)} ├ chat.*\n.*cache miss: system\[0\]", shown)
    in_rows = [int(number) for number in re.findall(r"^ *(\d+) ", shown, re.M)]
    folds = [range(int(first), int(last) + 1) for first, last in re.findall(r"steps (\d+) to (\d+)", shown)]
    assert sorted(in_rows + [number for fold in folds for number in fold]) == [*range(1, 2 * ROUNDS + 3)]
    assert len(re.findall(r"^ *\d+ ", cli("show", "--all", saved["plain"]).out, re.M)) == 2 * ROUNDS + 2


def test_only_the_misses(saved, cli):
    assert re.findall(r"^ *(\d+) ", cli("show", "--misses", saved["plain"]).out, re.M) == ["1", "402"]
    events = json.loads(cli("show", "--misses", "--trace-format=json", saved["plain"]).out)["trace"]["events"]
    assert [event["type"] for event in events] == ["llm_request", "llm_response"]
    assert cli("show", "--errors", saved["plain"]).err == "otel-claude: no step failed or was retried\n"


def test_a_step_says_what_the_prompt_held_and_what_had_changed(saved, cli):
    shown = cli("show", saved["plain"], "--step", step_of_call(MISS)).out
    assert f"Changed since step {step_of_call(MISS - 1)}\nThe first difference is at system[0]" in shown
    assert re.search(r"^system\[0\] +system +2,\d+ written changed", shown, re.M)
    assert re.search(
        rf"^messages\[{2 * HUGE + 2}\].* result of dump_table +1\d,\d+ written same", shown, re.M
    )
    assert len(shown.splitlines()) < 30


def test_a_step_has_its_content_uncut(saved, cli):
    shown = cli("show", saved["content"], "--step", step_of_call(MISS)).out
    assert re.search(r'at character 6:\n +was: "Shift 1\. .*\n +now: "Shift 2\. ', shown)
    assert shown.count("Follow the handbook.") >= 400
    result = cli("show", saved["content"], "--step", step_of_call(HUGE) + 1).out
    assert result.count("row,of,the,table\n") == 3000
    assert result.endswith("THE LAST ROW\n")


def test_a_long_prompt_is_previewed_with_its_end(saved, cli):
    shown = cli("show", saved["content"], "--include-content", "--trace-format=text").out
    assert re.search(r'prompt: "Background\. .{300,450}Why is the job late\?"', shown)
