import re
from pathlib import Path

import pytest

from tests.support.adapters import uses_tool

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("via", ["api", "agent"])
def test_cached_handbook(shell, api, via):
    api.script("In four days.", "Depot 6.", "No.")
    done = shell.run("python", EXAMPLES / "cached_handbook.py", via)
    first, *later = map(int, re.findall(r"(\d+)% of the input cached, \$", done.stdout))
    assert (done.stderr, first, len(later)) == ("", 0, 2)
    assert min(later) >= 95
    assert "Depot 6.\n" in done.stdout


def test_langchain_agent(shell, api):
    pytest.importorskip("langchain")
    api.responder = uses_tool("count_stock", {"item": "kettle"})
    done = shell.run("python", EXAMPLES / "langchain_agent.py")
    assert done.stdout == "It gave 14\n"
    assert "2 model calls · 1 tool call" in done.stderr
