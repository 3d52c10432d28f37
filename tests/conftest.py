import os
import signal
import subprocess
import sys
import textwrap

import pytest
from hypothesis import HealthCheck, settings

from otel_claude_agent.core import guard
from otel_claude_agent.instrumentor import uninstrument
from otel_claude_agent.testing import ScriptedAPI, capture_spans, clean_environment
from otel_claude_agent.tracing import operations
from tests.support.collector import collector, port  # noqa: F401
from tests.support.commands import cli, file, report  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

UNSERVED_URL = "http://127.0.0.1:1"
OWN_VARIABLES = (
    "ANTHROPIC_",
    "CLAUDE",
    "OTEL_",
    "_OTEL_",
    "AWS_",
    "GOOGLE_",
    "LANGCHAIN_",
    "LANGSMITH_",
    "TRACEPARENT",
)
for inherited in [name for name in os.environ if name.startswith(OWN_VARIABLES)]:
    del os.environ[inherited]

# A shell's background job starts with it ignored, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """A scratch HOME, a dummy key and a loopback URL, also for whatever the SDKs start."""
    home = tmp_path_factory.mktemp("home")
    for name, value in clean_environment(home, UNSERVED_URL).items():
        monkeypatch.setenv(name, value)
    yield home
    uninstrument()
    # A call that a test leaves open, such as a stream that it never reads, is nothing to the next test.
    operations._open.clear()


@pytest.fixture(autouse=True)
def no_faults(request):
    guard.faults.clear()
    guard._warnings.clear()
    yield
    assert bool(guard.faults) == bool(request.node.get_closest_marker("expects_fault")), guard.faults


@pytest.fixture
def api(monkeypatch):
    with ScriptedAPI() as api:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", api.url)
        yield api


@pytest.fixture
def spans():
    with capture_spans() as spans:
        yield spans


@pytest.fixture
def content_spans():
    with capture_spans(capture_content=True) as spans:
        yield spans


class Shell:
    """Runs real processes in a scratch folder, with a clean environment that points at the scripted API."""

    def __init__(self, folder, environment):
        self.folder = folder
        self.environment = environment

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        return path

    def start(self, *command, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE, **options}
        environment = {**self.environment, **(env or {})}
        return subprocess.Popen(
            list(map(str, command)), cwd=self.folder, env=environment, text=True, **options
        )

    def run(self, *command, input="", timeout=120, **options):
        with self.start(*command, **options) as process:
            try:
                stdout, stderr = process.communicate(input, timeout)
            finally:
                process.kill()
        assert guard.FAULT_NOTICE not in (stderr or "")
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def otel_claude(self, *arguments, **options):
        return self.run("otel-claude", *arguments, **options)


@pytest.fixture
def shell(tmp_path, tmp_path_factory, home, api):
    """`python` and `otel-claude` on its PATH are those of the interpreter under test."""
    path = os.pathsep.join((os.path.dirname(sys.executable), os.environ["PATH"]))
    # Shared by the tests, or every process would extract the price list.
    cache = str(tmp_path_factory.getbasetemp() / "cache")
    return Shell(tmp_path, clean_environment(home, api.url, PATH=path, XDG_CACHE_HOME=cache))
