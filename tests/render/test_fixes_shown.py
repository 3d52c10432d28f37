"""How `report` and `compare` draw the bill of an app that wastes money, and of the same app once mended."""

import json
import re

import pytest

from otel_claude_agent.core.wording import before_and_after

APP = """
    import sys
    import anthropic

    client = anthropic.Anthropic()
    for number in range(6):
        clock = f"It is 10:0{number}.\\n" if "clock" in sys.argv else ""
        system = {"type": "text", "text": clock + "Orders ship in two days.\\n" * 9000}
        client.messages.create(
            model="claude-sonnet-4-6",
            max_tokens=9,
            system=[system | {"cache_control": {"type": "ephemeral"}}],
            messages=[{"role": "user", "content": f"Where is order {number}?"}],
        )
"""


def test_the_fix_leads_the_report_and_compare_says_which_part_moved(shell, api, cli, report):
    api.responder = lambda request: "On its way."
    shell.write("app.py", APP)
    wasteful, mended = shell.folder / "wasteful.jsonl", shell.folder / "mended.jsonl"
    shell.otel_claude("run", "--save", wasteful, "python", "app.py", "clock")
    shell.otel_claude("run", "--save", mended, "python", "app.py")
    before, after = (report(file)["summary"]["costUsd"] for file in (wasteful, mended))

    (fix,) = report(wasteful)["fixes"]
    assert fix["causes"] == ["system_changed"]
    assert fix["billAfterUsd"] == pytest.approx(after, rel=0.02) == before - fix["savesUsd"]
    first_table = cli("report", wasteful).out.split("\n\n")[1]
    assert first_table.startswith("What to fix, in this order\n1. Keep the system prompt the same\n")
    assert re.search(r"\n +at app.py:9 · saves \S+ · bill after \S+ · rests on only 6 calls\n", first_table)
    assert first_table.endswith(f"${before:.2f} → ${fix['billAfterUsd']:.2f}")

    assert report(mended)["fixes"] == []
    assert "Nothing to fix" in cli("report", mended).out
    moved = json.loads(cli("compare", "--json", wasteful, mended).out)["parts"]
    assert moved[0]["kind"] == "system"
    assert sum(part["change"] for part in moved) == pytest.approx(after - before)
    assert re.search(r"What moved the cost.*\n─+\nSystem prompt ", cli("compare", wasteful, mended).out)


@pytest.mark.parametrize(("after", "shown"), [(0.11, "$0.14 → $0.11"), (0.0553, "$0.1400 → $0.0553")])
def test_both_bills_have_the_same_number_of_digits(after, shown):
    assert before_and_after(0.14, after) == shown
