"""Real frameworks, each group in an environment of its own. `.ci/stacks` installs them and runs these."""

import os
from pathlib import Path

import pytest

from otel_claude_agent.testing import clean_environment
from tests.conftest import Shell

pytest.register_assert_rewrite("tests.stacks.checks")

ENVIRONMENTS = Path(__file__).parents[2] / ".venv" / "stacks"
CHOSEN = os.environ.get("STACKS", "").split()
LITELLM_DOWNLOADS = (
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "MODEL_COST_MAP",
    "POLICY_TEMPLATES",
)
OFFLINE = {
    **{f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_DOWNLOADS},
    "AWS_ACCESS_KEY_ID": "scripted-id",
    "AWS_SECRET_ACCESS_KEY": "scripted-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}

collect_ignore_glob = [] if CHOSEN else ["*"]


def pytest_configure(config):
    config.addinivalue_line("markers", "stack(name): the environment that the test's programs run in")


def pytest_collection_modifyitems(items):
    marks = [(item, item.get_closest_marker("stack")) for item in items]
    items[:] = [item for item, mark in marks if mark is None or mark.args[0] in CHOSEN]


@pytest.fixture
def stack(request, tmp_path, home, api):
    """A shell whose `python` and `otel-claude` are those of the test's environment."""
    programs = ENVIRONMENTS / request.node.get_closest_marker("stack").args[0] / "bin"
    path = os.pathsep.join((str(programs), os.defpath))
    urls = {"AWS_ENDPOINT_URL": api.url, "ANTHROPIC_BEDROCK_BASE_URL": api.url}
    return Shell(tmp_path, clean_environment(home, api.url, PATH=path, **urls, **OFFLINE))
