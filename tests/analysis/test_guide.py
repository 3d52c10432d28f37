"""The guide's apps, as real processes with content capture off."""

import json

import pytest

from tests.support.conversations import prose
from tests.support.manual import blocks


def test_the_guide_leads_from_the_high_bill_to_the_predicted_one(shell, api):
    api.responder = lambda request: prose(len(api.requests), 400)
    shell.write("policy.txt", prose("policy", 5000))
    shell.write("manual.txt", prose("manual", 8000))
    reports = []
    for name, source in zip(("before", "after"), blocks("docs/cutting-the-bill.md", "python"), strict=True):
        shell.write("bot.py", source)
        assert shell.otel_claude("run", "--save", f"{name}.jsonl", "--", "python", "bot.py").returncode == 0
        reports.append(json.loads(shell.otel_claude("report", "--json", f"{name}.jsonl").stdout))
    before, after = reports
    assert [(fix["causes"], fix["site"]) for fix in before["fixes"]] == [
        (["system_changed"], "bot.py:12"),
        (["no_breakpoint"], "bot.py:12"),
    ]
    assert before["fixes"][-1]["billAfterUsd"] == pytest.approx(after["summary"]["costUsd"], rel=0.03)
    assert sum(part["costUsd"] for part in before["parts"]) == pytest.approx(before["summary"]["costUsd"])
    assert after["fixes"] == []
    assert prose("policy", 5000)[:40] not in (shell.folder / "before.jsonl").read_text()
