"""With nothing but the package installed, `otel-claude run` traces an app and leaves it as it was."""

import os
import subprocess
from pathlib import Path

import otel_claude_agent
from otel_claude_agent.testing import ScriptedAPI, clean_environment

APP = """
import anthropic
messages = [{"role": "user", "content": "Hello"}]
reply = anthropic.Anthropic().messages.create(model="claude-sonnet-4-6", max_tokens=9, messages=messages)
print(reply.content[0].text)
raise SystemExit(3)
"""

assert "site-packages" in otel_claude_agent.__file__
Path("app.py").write_text(APP)
with ScriptedAPI("Hi") as api:

    def otel_claude(*arguments):
        environment = clean_environment(os.getcwd(), api.url)
        return subprocess.run(["otel-claude", *arguments], env=environment, capture_output=True, text=True)

    traced = otel_claude("run", "--trace", "--save", "run.jsonl", "--", "python", "app.py")
    assert (traced.stdout, traced.returncode) == ("Hi\n", 3), traced
    assert "Trace summary: 1 model call" in traced.stderr, traced
    assert otel_claude("report", "run.jsonl", "--html", "report.html").returncode == 0
    without_extra = otel_claude("demo", "--via", "agent")
    assert (without_extra.returncode, "[agent]" in without_extra.stderr) == (2, True), without_extra
print(traced.stderr)
