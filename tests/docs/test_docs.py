"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from tests.run.programs import write_app

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/python-api.md"])
def test_python_examples(shell, api, page):
    api.responder = lambda request: "Hi"
    examples = blocks(page, "python")
    assert examples
    for example in examples:
        result = shell.run("python", shell.write("example.py", example))
        assert result.returncode == 0, result.stderr


def test_the_readmes_commands(shell, api):
    api.responder = lambda request: "Hi"
    write_app(shell, "ask()")
    lines = [line for block in blocks("README.md", "sh") for line in block.splitlines()]
    # The Jaeger one has a test with a Jaeger of its own.
    commands = [line for line in lines if line.startswith("otel-claude") and "--jaeger" not in line]
    assert len(commands) >= 5
    for command in commands:
        result = shell.run("sh", "-c", command)
        assert (result.returncode, "no Claude call" in result.stderr) == (0, False), (command, result.stderr)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
