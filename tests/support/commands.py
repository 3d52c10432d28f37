import json
import sys
from types import SimpleNamespace

import pytest

from otel_claude_agent.cli.main import main


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs `otel-claude` in this process."""

    def run(*arguments, columns=80):
        monkeypatch.setenv("COLUMNS", str(columns))
        monkeypatch.setattr(sys, "argv", ["otel-claude", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ending.value.code, out=out, err=err)

    return run


@pytest.fixture
def file(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def report(cli):
    def run(*arguments):
        done = cli("report", "--json", *arguments)
        assert done.status == 0, done.err
        return json.loads(done.out)

    return run
