import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_claude_agent.adapters.mcp_config import ServerConfig, read_mcp_config
from otel_claude_agent.core.errors import InputError

SERVERS = {
    "files": {"command": "serve", "args": ["--port", 80, "${FOLDER:-docs}"], "env": {"CITY": "Tromsø"}},
    "remote": {"url": "https://example.com/mcp", "headers": {"Authorization": "Bearer ${TOKEN}"}},
    "retired": {"disabled": True},
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("TOKEN", "abc")
    path = tmp_path / "mcp.json"
    document = json.dumps({"mcpServers": SERVERS}, indent=2, ensure_ascii=False)
    path.write_text(f"\n{document}\n\n", encoding, newline="\r\n")
    assert read_mcp_config(path) == [
        ServerConfig("files", "stdio", "serve", ["--port", "80", "docs"], {"CITY": "Tromsø"}, {}, None),
        ServerConfig(
            "remote", "http", "https://example.com/mcp", [], {}, {"Authorization": "Bearer abc"}, None
        ),
    ]
    assert read_mcp_config(SERVERS) == read_mcp_config({"mcpServers": SERVERS}) == read_mcp_config(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"mcpServers": {},}', "line 1"),
        ("[]", '"mcpServers" must be an object'),
        ("[" * 100_000, "recursion"),
        ('{"mcpServers": {"a": {}}}', "'a': it has no \"command\""),
        ('{"mcpServers": {"a": {"type": "ws"}}}', "stdio, http or sse"),
        ('{"mcpServers": {"a": {"url": "localhost"}}}', "must start with http"),
        ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', '"args" must be a list'),
        ('{"mcpServers": {"a": {"command": "${UNSET_NAME}"}}}', "UNSET_NAME is not set"),
    ],
    ids=lambda value: value[:40],
)
def test_the_error_names_the_file_and_the_cause(tmp_path, content, cause):
    path = tmp_path / "mcp.json"
    path.write_text(content)
    with pytest.raises(InputError, match=f"mcp.json: .*{cause}"):
        read_mcp_config(path)


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "x", "sse", "http://x", "${"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("key"), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(["type", "command", "url", "args", "env", "headers", "cwd"]), values))
def test_any_entry_is_read_as_text_or_refused(entry):
    try:
        (server,) = read_mcp_config({"a": entry})
    except InputError:
        return
    texts = [server.target, *server.args, *server.env.values(), *server.headers.values()]
    assert all(isinstance(text, str) for text in texts)
