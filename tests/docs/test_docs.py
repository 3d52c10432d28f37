"""The manual's examples run, and its links lead somewhere."""

import re

import pytest

from tests.support.manual import CHECKOUT, NAMES, blocks
from tests.support.programs import write_app
from tests.support.service import Service

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
NOT_RUN = re.compile(r"pip install |docker compose |make |\.ci/|.*python -m (?:benchmarks|docs)")
"""These need the network, Docker or minutes of CPU. tests/deploy validates the compose files."""


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines())
    return [line for line in lines if line.strip() and not NOT_RUN.match(line)]


@pytest.fixture
def project(shell, api):
    """A folder with the files that the examples speak of."""
    api.responder = lambda request: "It ships in 4 days."
    for signal in ("traces", "metrics", "logs"):
        api.serve(f"/v1/{signal}", b"", "application/x-protobuf")
    write_app(shell, "for _ in range(12): ask()")
    shell.write("shop.py", NAMES)
    shell.write("mcp.json", '{"mcpServers": {}}')
    shell.write("review.md", "Review this.")
    for name in ("policy", "manual"):
        shell.write(f"{name}.txt", "Orders ship within two days.")
    # A server would never end. tests/launch has the real gunicorn.
    for name, script in (("git", "echo a change"), ("jq", "cat"), ("gunicorn", "python app.py")):
        shell.write(f"bin/{name}", f"#!/bin/sh\n{script}").chmod(0o755)
    shell.environment["PATH"] = f"{shell.folder}/bin:{shell.environment['PATH']}"
    return shell


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") or commands(page)], ids=lambda page: page.name
)
def test_examples(project, api, page):
    def succeed(*command, **variables):
        result = project.run(*command, env=variables)
        assert result.returncode == 0, result
        assert not re.search("no Claude call|could not deliver", result.stderr), result

    if page.stem == "saved-runs":
        succeed("sh", "-c", "otel-claude run --save run.jsonl python app.py && cp run.jsonl base.jsonl")
        succeed("python", CHECKOUT / "examples" / "agent_with_subagent.py")  # It leaves a transcript.
    if page.stem == "on-call":
        Service().three_days().write(project.folder / "service.jsonl")
    if page.stem == "cutting-the-bill":
        project.write("bot.py", blocks(page, "python")[0])
    for command in commands(page):
        # The scripted API stands in for each collector.
        command = re.sub(r"http://\w+:4318", api.url, command.replace("--jaeger", f"--otlp {api.url}"))
        succeed("sh", "-c", command.replace("otlp,claude_console", "claude_console --metrics_exporter none"))
    for example in blocks(page, "python"):
        call = "print(handler({'question': 'When?'}, None))" * ("def handler" in example)
        path = project.write("test_example.py", NAMES + example + call)
        if "def test_" in example:
            succeed("pytest", "--claude-record", path)
        succeed("pytest" if "def test_" in example else "python", path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_is_left_out(page):
    """A block that is indented, or names its language otherwise, would be passed over."""
    passed_over = r"^(?: +```(?:sh|python)| *```(?:bash|shell|console|py|python3|pycon))$"
    assert not re.findall(passed_over, page.read_text(), re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
