import asyncio
import json

import pydantic
import pytest

pytest.importorskip("langchain")

from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

import otel_claude_agent as oca
from otel_claude_agent.langchain import ChatClaude
from otel_claude_agent.testing import Reply, text, thinking, tool_use
from tests.support.adapters import MODEL, blocks, children, endless, handbook, tool_results, wait_for

api_only = pytest.mark.parametrize("kind", ["api"])
ANSWER = "Paris is the capital of France."


class City(pydantic.BaseModel):
    """A city."""

    name: str


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def gathered(chunks):
    return [chunk async for chunk in chunks]


def test_every_form_gives_the_answer_and_its_usage(make, api, spans):
    api.responder = lambda request: ANSWER
    chat = ChatClaude(adapter=make(system=handbook(5000)))
    streams = [list(chat.stream("?")), asyncio.run(gathered(chat.astream("?")))]
    messages = [
        *(sum(chunks[1:], chunks[0]) for chunks in streams),
        chat.invoke("?"),
        asyncio.run(chat.ainvoke("?")),
    ]
    assert all(len(chunks) > 2 for chunks in streams)
    for message, billed in zip(messages, api.billed, strict=True):
        usage = billed["usage"]
        read, written = usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]
        assert (message.content, message.response_metadata["model_name"]) == (ANSWER, MODEL)
        assert message.usage_metadata["input_tokens"] == usage["input_tokens"] + read + written
        assert message.usage_metadata["output_tokens"] == usage["output_tokens"]
        assert message.usage_metadata["input_token_details"] == {
            "cache_read": read,
            "cache_creation": written,
        }
    assert (read >= 5000, len(spans.chats)) == (True, 4)


@pytest.mark.parametrize("kind", ["api", "agent"])
def test_a_system_message_follows_the_adapters_cached_prompt(make, api):
    api.responder = lambda request: "Yes."
    chat = ChatClaude(adapter=make(system=handbook(5000)), temperature=0)
    for name in ("Ada", "Bo"):
        message = chat.invoke(
            [SystemMessage(f"You talk to {name}."), "Hi", AIMessage("Hello"), "May I?"], stop=["END"]
        )
    body = api.requests[1].body
    assert body["system"][-1]["text"].strip() == "You talk to Bo."
    assert [each["role"] for each in body["messages"]] == ["user", "assistant", "user"]
    assert (body["temperature"], body["stop_sequences"]) == (0, ["END"])
    assert message.usage_metadata["input_token_details"]["cache_read"] >= 5000


@api_only
@pytest.mark.parametrize("streaming", [False, True])
def test_an_agent_loop(make, api, spans, streaming):
    asked = [
        thinking("Hm."),
        text("Adding."),
        tool_use("add", {"a": 1, "b": 2}),
        tool_use("add", {"a": 3, "b": 4}),
    ]
    api.script(Reply(*asked), "3 and 7")
    agent = create_agent(ChatClaude(adapter=make(), streaming=streaming), [add], system_prompt="Be brief.")
    assert agent.invoke({"messages": ["Add"]})["messages"][-1].text == "3 and 7"
    first, second = api.requests
    assert first.body["tools"][0]["input_schema"]["required"] == ["a", "b"]
    assert [message["role"] for message in second.body["messages"]] == ["user", "assistant", "user"]
    assert second.body["messages"][1]["content"] == asked
    assert [blocks(result)[0]["text"] for result in tool_results(second)] == ["3", "7"]
    assert (len(spans.chats), len(spans.tools)) == (2, 2)


@api_only
def test_an_agent_with_a_response_format(make, api):
    api.responder = lambda request: '{"name": "Oslo"}'
    chat = ChatClaude(adapter=make(model="claude-sonnet-5-6"))
    for response_format in (ProviderStrategy(City), City):
        agent = create_agent(chat, [add], response_format=response_format)
        assert agent.invoke({"messages": ["A city?"]})["structured_response"] == City(name="Oslo")
    assert chat.with_structured_output(City, method="function_calling").invoke("?") == City(name="Oslo")
    assert not any("tool_choice" in request.body for request in api.requests)


@api_only
def test_a_model_without_json_output_is_given_a_tool(make, api):
    api.script(Reply(tool_use("City", {"name": "Rome"})))
    agent = create_agent(ChatClaude(adapter=make(model="claude-sonnet-4-0")), response_format=City)
    assert agent.invoke({"messages": ["A city?"]})["structured_response"] == City(name="Rome")


@pytest.mark.parametrize(
    ("kind", "model", "roles"),
    [
        ("api", "claude-sonnet-5-6", ["user", "assistant", "user", "system", "assistant", "user"]),
        ("api", MODEL, ["user", "assistant", "user", "assistant", "user"]),
        ("agent", MODEL, ["user", "assistant", "user", "assistant", "user"]),
    ],
)
def test_a_later_system_message_stays_in_the_conversation(make, api, model, roles):
    api.responder = lambda request: "Yes."
    chat, history = ChatClaude(adapter=make(model=model)), []
    for new in ([SystemMessage("Be kind."), handbook(3000)], [SystemMessage("In French."), "And?"], ["So?"]):
        history += new
        history.append(chat.invoke(history))
    first, _, last = (request.body for request in api.requests)
    assert [block["text"] for block in last["system"]] == [block["text"] for block in first["system"]]
    assert [message["role"] for message in last["messages"]] == roles
    assert "In French." in json.dumps(last["messages"][-3])
    assert history[-1].usage_metadata["input_token_details"]["cache_read"] >= 3000


@api_only
@pytest.mark.parametrize("content", ["", " ", [], [{"type": "text", "text": ""}]])
def test_a_tools_error_is_never_sent_empty(make, api, content):
    api.script("Sorry.")
    asked = AIMessage("", tool_calls=[{"name": "add", "args": {}, "id": "toolu_1"}])
    ChatClaude(adapter=make()).invoke(
        ["Add", asked, ToolMessage(content, tool_call_id="toolu_1", status="error")]
    )
    assert tool_results(api.requests[0])[0]["content"] == "The tool failed and gave no reason."


@api_only
def test_an_edited_tool_call_is_sent_as_edited(make, api):
    api.script(Reply(thinking("Hm."), tool_use("add", {"a": 1, "b": 2}, id="toolu_1")), "Sorry.")
    chat = ChatClaude(adapter=make()).bind_tools([add], tool_choice="add", parallel_tool_calls=False)
    answer = chat.invoke("Add")
    answer.tool_calls[0]["args"] = {"a": 5, "b": 5}
    chat.invoke(["Add", answer, ToolMessage("Broken", tool_call_id="toolu_1", status="error")])
    body = api.requests[1].body
    assert body["messages"][1]["content"] == [
        thinking("Hm."),
        tool_use("add", {"a": 5, "b": 5}, id="toolu_1"),
    ]
    assert body["tool_choice"] == {"type": "tool", "name": "add", "disable_parallel_tool_use": True}
    assert tool_results(api.requests[1])[0]["is_error"]


@api_only
def test_structured_output(make, api):
    api.script(
        '{"name": "Oslo"}', '{"name": "Oslo"}', Reply(tool_use("City", {"name": "Oslo"})), '{"name": "Os'
    )
    chat = ChatClaude(adapter=make())
    assert chat.with_structured_output(City).invoke("?") == City(name="Oslo")
    assert chat.with_structured_output(City.model_json_schema()).invoke("?") == {"name": "Oslo"}
    assert chat.with_structured_output(City, method="function_calling").invoke("?") == City(name="Oslo")
    cut = chat.with_structured_output(City.model_json_schema(), include_raw=True).invoke("?")
    assert (cut["parsed"], type(cut["parsing_error"])) == (None, json.JSONDecodeError)
    assert [("output_config" in request.body) for request in api.requests] == [True, True, False, True]


@api_only
def test_images_and_documents(make, api):
    api.script("Yes.")
    parts = [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        {"type": "image", "url": "https://example.com/a.png"},
        {"type": "file", "base64": "BBBB", "mime_type": "application/pdf"},
        {"type": "image", "source": {"type": "file", "file_id": "file_1"}},
        "What are these?",
    ]
    ChatClaude(adapter=make()).invoke([HumanMessage(parts)])
    assert [
        (block["type"], block.get("source")) for block in api.requests[0].body["messages"][0]["content"]
    ] == [
        ("image", {"type": "base64", "media_type": "image/png", "data": "AAAA"}),
        ("image", {"type": "url", "url": "https://example.com/a.png"}),
        ("document", {"type": "base64", "media_type": "application/pdf", "data": "BBBB"}),
        ("image", {"type": "file", "file_id": "file_1"}),
        ("text", None),
    ]


@api_only
def test_the_response_cache_tells_system_prompts_apart(make, api):
    api.script("Oui.", "Ja.")
    cache = InMemoryCache()
    chats = [
        ChatClaude(adapter=make(system=language), cache=cache) for language in ("French", "German", "French")
    ]
    assert [chat.invoke("May I?").text for chat in chats] == ["Oui.", "Ja.", "Oui."]


@pytest.mark.parametrize("kind", ["agent", "session"])
def test_what_the_adapter_cannot_do_is_refused(make):
    chat = ChatClaude(adapter=make())
    for refused in (
        lambda: chat.bind_tools([add]),
        lambda: chat.with_structured_output(City),
        lambda: ChatClaude(adapter=chat.adapter, max_tokens=10).invoke("Hi"),
    ):
        with pytest.raises(oca.UnsupportedFeatureError, match="AnthropicChatModel"):
            refused()
    with pytest.raises(pydantic.ValidationError, match="api_key"):
        ChatClaude(adapter=chat.adapter, api_key="unused")


@pytest.mark.parametrize("kind", ["agent"])
def test_an_abandoned_stream_leaves_no_process(make, api):
    api.script(endless())
    assert next(ChatClaude(adapter=make()).stream("Go on")).text
    wait_for(lambda: not children())
