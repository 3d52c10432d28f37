"""Finding, starting and stopping the real programs that the files in deploy/ configure."""

import contextlib
import json
import os
import shutil
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

from tests.support.ports import free_port

REPO = Path(__file__).parents[2]
DEPLOY = REPO / "deploy"
TOOLS = Path.home() / ".cache" / "otel-claude-agent"
# Nothing else is inherited: no proxy, no OTEL_* setting, no key.
BARE_ENVIRONMENT = {"PATH": os.defpath}

_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(name):
    """The path of a program. The pinned copy from .ci/tools wins over one on PATH."""
    chosen = os.environ.get("JAEGER_BIN") if name == "jaeger" else None
    found = chosen or shutil.which(name, path=TOOLS) or shutil.which(name)
    if found is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{name} is not installed; .ci/tools installs it")
    return found


def run(name, *arguments, environment=None):
    """Run a program in deploy/, require success and return its stdout."""
    done = subprocess.run(
        [program(name), *arguments],
        cwd=DEPLOY,
        env=BARE_ENVIRONMENT | (environment or {}),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def free_addresses(count):
    return [f"127.0.0.1:{free_port()}" for _ in range(count)]


def fetch(url, method="GET", **query):
    request = urllib.request.Request(f"{url}?{urllib.parse.urlencode(query)}", method=method)
    with _without_proxy.open(request, timeout=60) as response:
        return response.read()


def fetch_json(url, method="GET", **query):
    return json.loads(fetch(url, method, **query))


def eventually(read, until=bool, seconds=60):
    """The first value of `read()` that satisfies `until`."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if until(value := read()):
                return value
        except urllib.error.HTTPError as error:  # OpenSearch answers 503 while it creates an index.
            value = error
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.2)


@contextlib.contextmanager
def serving(command, *, log, ready_url, environment=None, **options):
    """A server process that answers at `ready_url`. Leaving the block sends it SIGTERM, as Docker does."""

    def is_ready():
        assert process.poll() is None, log.read_text()
        try:
            fetch(ready_url)
        except OSError:
            return False
        return True

    with log.open("a") as output:
        process = subprocess.Popen(
            command, env=BARE_ENVIRONMENT | (environment or {}), stdout=output, stderr=output, **options
        )
    try:
        eventually(is_ready, seconds=300)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(timeout=30)
        finally:
            process.kill()
