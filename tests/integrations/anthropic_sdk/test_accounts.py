"""Each key, token and workspace has a cache of its own, in the scripted API and in the diagnosis."""

import anthropic
import pytest

from tests.support.sdk_calls import QUESTION

CACHED = [{"type": "text", "text": "Take care. " * 600, "cache_control": {"type": "ephemeral"}}]
WORKSPACE = "anthropic-workspace-id"


@pytest.mark.parametrize("told_apart_by", ["api_key", "auth_token", "workspace", "default workspace"])
def test_a_second_account_writes_its_own_entry(api, spans, monkeypatch, told_apart_by):
    def ask(name):
        settings, options = {"api_key": "shared"}, {}
        if told_apart_by == "workspace":
            options = {"extra_headers": {WORKSPACE: name}}
        elif told_apart_by == "default workspace":
            settings["default_headers"] = {WORKSPACE: name}
        else:
            settings = {told_apart_by: name}
        anthropic.Anthropic(**settings).messages.create(**QUESTION, system=CACHED, **options)

    monkeypatch.delenv("ANTHROPIC_API_KEY")
    api.script(*["Hi"] * 3)
    for name in ("first", "second", "first"):
        ask(name)

    assert [bool(each["usage"]["cache_read_input_tokens"]) for each in api.billed] == [False, False, True]
    causes = [span.attributes.get("claude_agent.cache.cause") for span in spans.chats]
    assert causes == [None] * 3
