"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from tests.run.programs import write_app

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
ELSEWHERE = re.compile(r"--jaeger|:4318|~/\.claude")
"""tests/deploy runs these with servers of its own, and tests/runs with transcripts of its own."""
NAMES = """
HANDBOOK = "Orders ship within two days."

def run_query(sql: str) -> str:
    "Run SQL."
    return "3 rows"

def answer(question: str) -> str:
    import anthropic
    request = {"model": "claude-sonnet-4-6", "messages": [{"role": "user", "content": question}]}
    return anthropic.Anthropic().messages.create(max_tokens=9, **request).content[0].text
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines())
    return [
        line for line in lines if re.search("otel-claude|-instrument", line) and not ELSEWHERE.search(line)
    ]


@pytest.fixture
def project(shell, api):
    """A folder with the files that the examples speak of."""
    api.responder = lambda request: "It ships in 4 days."
    write_app(shell, "for _ in range(12): ask()")
    shell.write("shop.py", NAMES)
    shell.write("mcp.json", '{"mcpServers": {}}')
    shell.write("review.md", "Review this.")
    for name, script in (("git", "echo a change"), ("jq", "cat")):
        shell.write(f"bin/{name}", f"#!/bin/sh\n{script}").chmod(0o755)
    shell.environment["PATH"] = f"{shell.folder}/bin:{shell.environment['PATH']}"
    return shell


# tests/bills/test_guide.py runs the guide's two programs.
@pytest.mark.parametrize(
    "page",
    [
        page
        for page in PAGES
        if (blocks(page, "python") or commands(page)) and page.stem != "cutting-the-bill"
    ],
    ids=lambda page: page.name,
)
def test_examples(project, page):
    def succeed(*command):
        result = project.run(*command)
        assert (result.returncode, "no Claude call" in result.stderr) == (0, False), result

    if page.stem == "saved-runs":
        succeed("sh", "-c", "otel-claude run --save run.jsonl python app.py && cp run.jsonl base.jsonl")
    for command in commands(page):
        succeed("sh", "-c", command.replace("otlp,claude_console", "claude_console --metrics_exporter none"))
    for example in blocks(page, "python"):
        path = project.write("test_example.py", NAMES + example)
        succeed(*(("pytest", "--claude-record") if "def test_" in example else ("python",)), path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
