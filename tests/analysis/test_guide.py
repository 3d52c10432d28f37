"""The guide's apps, as real processes with content capture off."""

import json

import pytest

from tests.support.conversations import prose
from tests.support.manual import CHECKOUT, blocks

GUIDE = CHECKOUT / "docs" / "cutting-the-bill.md"
APPS = blocks(GUIDE, "python")


@pytest.fixture
def reports_of(shell, api):
    """Runs two of the guide's apps, the one before its fixes and the one after."""
    api.responder = lambda request: prose(len(api.requests), 400)
    shell.write("policy.txt", prose("policy", 5000))
    shell.write("manual.txt", prose("manual", 8000))

    def run(sources):
        for name, source in zip(("before.jsonl", "after.jsonl"), sources, strict=True):
            shell.write("bot.py", source)
            assert shell.otel_claude("run", "--save", name, "--", "python", "bot.py").returncode == 0
            assert prose("policy", 5000)[:40] not in (shell.folder / name).read_text()
            yield json.loads(shell.otel_claude("report", "--json", name).stdout)

    return run


def test_the_frameworks_switch_gives_the_predicted_bill(reports_of):
    pytest.importorskip("langchain_anthropic")
    before, after = reports_of(APPS[:2])
    [fix] = before["fixes"]
    assert (fix["site"], fix["framework"]) == ("bot.py:9", "langchain.agents")
    assert all(line in GUIDE.read_text() for line in (fix["title"], *fix["code"].splitlines()))
    assert fix["billAfterUsd"] == pytest.approx(after["summary"]["costUsd"], rel=0.03)
    assert fix["billAfterUsd"] < before["autoCache"]["billAfterUsd"] < before["summary"]["costUsd"] / 2
    assert (after["fixes"], after["autoCache"]) == ([], None)


def test_the_changes_by_hand_give_the_predicted_bill(reports_of):
    before, after = reports_of(APPS[2:4])
    assert [(fix["causes"], fix["site"]) for fix in before["fixes"]] == [
        (["system_changed"], "bot.py:12"),
        (["no_breakpoint"], "bot.py:12"),
    ]
    assert before["fixes"][-1]["billAfterUsd"] == pytest.approx(after["summary"]["costUsd"], rel=0.03)
    assert sum(part["costUsd"] for part in before["parts"]) == pytest.approx(before["summary"]["costUsd"])
    assert after["fixes"] == []
