"""`run --record` and `run --replay`, with real processes."""

import json

from otel_claude_agent.spans import names
from tests.support.programs import attribute, saved_chats
from tests.support.replayed_apps import HANDBOOK, MODEL

# httpx, since it is far quicker to import than the SDK.
APP = """
    import datetime, os, subprocess, sys, httpx

    def ask(text):
        stamp = f"It is {{datetime.datetime.now()}}. " if "STAMP" in os.environ else ""
        system = [{{"type": "text", "text": stamp + {handbook!r}, "cache_control": {{"type": "ephemeral"}}}}]
        body = {{"model": "{model}", "max_tokens": 9, "system": system}}
        body |= {{"thinking": {{"type": "adaptive"}}}} if "THINK" in os.environ else {{}}
        body["messages"] = [{{"role": "user", "content": text}}]
        headers = {{"x-api-key": os.environ["ANTHROPIC_API_KEY"]}}
        print(httpx.post("{url}/v1/messages", json=body, headers=headers).json().get("content"), flush=True)

    for step in sys.argv[1:]:
        if step == "child":
            subprocess.run([sys.executable, __file__, "from a child"])
        elif step == "die":
            os.kill(os.getpid(), 9)
        else:
            ask(step)
"""


def write_app(shell, api):
    api.responder = lambda request: request.body["messages"][0]["content"].upper()
    return shell.write("app.py", APP.format(handbook=HANDBOOK, model=MODEL, url=api.url))


def test_record_replay_and_gate(shell, api):
    app, tape = write_app(shell, api), shell.folder / "app.tape"
    program = ("--", "python", app, "one", "child", "two")
    recorded = shell.otel_claude("run", "--record", tape, "--save", "base.jsonl", *program)
    assert recorded.returncode == 0
    assert f"recorded 3 calls in {tape}. It holds their prompts" in recorded.stderr
    assert tape.read_text().count("Rule 299:") == 1
    assert "scripted-key" not in tape.read_text()

    base, shell.folder = shell.folder / "base.jsonl", shell.folder / "elsewhere"
    shell.folder.mkdir()
    del shell.environment["ANTHROPIC_API_KEY"]
    same = shell.otel_claude("run", "--replay", tape, "--save", "same.jsonl", *program)
    assert (same.returncode, same.stdout) == (0, recorded.stdout)
    assert "tools really run" in same.stderr
    assert "replayed 3 of 3 calls" in same.stderr
    reports = [
        json.loads(shell.otel_claude("report", "--json", file).stdout) for file in (base, "same.jsonl")
    ]
    assert reports[0]["summary"]["costUsd"] == reports[1]["summary"]["costUsd"] > 0

    stamped = shell.otel_claude("run", "--replay", tape, "--save", "new.jsonl", *program, env={"STAMP": "1"})
    assert stamped.returncode == 0
    assert 'calls 1-3 first differ at system[0]: was "Rule 0:' in stamped.stderr
    gate = shell.otel_claude("compare", base, "new.jsonl", "--fail-over", "cost=10%")
    assert gate.returncode == 1
    assert "system_changed at system[0]" in gate.stdout + gate.stderr

    swallowed = shell.otel_claude("run", "--replay", tape, *program, "three")
    assert (swallowed.returncode, swallowed.stdout) == (1, recorded.stdout + "None\n")
    assert "not on the tape" in swallowed.stderr.splitlines()[-1]
    assert len(api.requests) == 3


def test_the_gate_gives_2_where_it_cannot_judge_and_1_for_a_rise_that_it_sees(shell, api):
    app = write_app(shell, api)
    shell.otel_claude("run", "--record", "a.tape", "--save", "base.jsonl", "--", "python", app, "a", "b")

    def gate(*steps, **env):
        command = ("run", "--replay", "a.tape", "--save", "new.jsonl", "--", "python", app, *steps)
        assert shell.otel_claude(*command, env=env).returncode == 0
        return shell.otel_claude("compare", "base.jsonl", "new.jsonl", "--last", "--fail-over", "cost=10%")

    thinking = gate("a", "b", THINK="1")
    assert (thinking.returncode, "the change to thinking (calls 1-2)" in thinking.stderr) == (2, True)
    assert gate("a", "b", THINK="1", STAMP="1").returncode == 1
    assert gate("a", "b").returncode == 0
    idle = gate()
    assert (idle.returncode, "the replay made none" in idle.stderr) == (2, True)


def test_with_a_short_key_the_processes_of_one_run_share_hashes_and_two_runs_do_not(shell, api):
    app = write_app(shell, api)
    for _ in range(2):
        shell.otel_claude("run", "--save", "run.jsonl", "--", "python", app, "one", "child")
    caches = [json.loads(attribute(span, names.PROMPT))[1] for span in saved_chats(shell)]
    assert caches[0] == caches[1] != caches[2] == caches[3]


def test_a_crash_or_a_run_with_no_call_loses_no_tape(shell, api):
    app, tape = write_app(shell, api), shell.folder / "app.tape"
    assert shell.otel_claude("run", "--record", tape, "--", "python", app, "one", "die").returncode == -9
    first = tape.read_text()
    assert "ONE" in first
    killed = shell.otel_claude("run", "--record", tape, "--", "python", app, "two", "die")
    assert f"the run failed, so {tape} is as it was" in killed.stderr
    assert "TWO" in (shell.folder / "app.tape.new").read_text()
    assert shell.otel_claude("run", "--record", tape, "--", "true").returncode == 1
    assert tape.read_text() == first


def test_what_cannot_work_is_refused_before_the_program_starts(shell):
    shell.write("notes.txt", "Mine")
    shell.write("newer.tape", '{"tape":"otel-claude-agent","version":2}')
    for flags, cause in {
        ("--replay", "absent.tape"): "cannot read the tape absent.tape: No such file",
        ("--replay", "newer.tape"): "has version 2, and this reads version 1. Upgrade",
        ("--record", "notes.txt"): "notes.txt is not a tape, so it will not be replaced",
        ("--record", "a", "--replay", "b"): "not both",
        ("--record", "a", "--save", "a"): "a file each",
    }.items():
        refused = shell.otel_claude("run", *flags, "--", "echo", "started")
        assert (refused.returncode, refused.stdout, len(refused.stderr.splitlines())) == (2, "", 1)
        assert cause in refused.stderr
    assert (shell.folder / "notes.txt").read_text() == "Mine"
