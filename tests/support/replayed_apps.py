"""Small programs, and the model that they talk to. Each names the endpoint in its code."""

import json
import os
from pathlib import Path

from otel_claude_agent.testing import Reply, tool_use

MODEL = "claude-sonnet-4-6"
ON_BEDROCK = "us.anthropic.claude-sonnet-4-6"
HANDBOOK = "\n".join(
    f"Rule {number}: class {number} ships in {number % 9 + 1} days." for number in range(300)
)
MARKER = {"type": "ephemeral"}
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
TOOLS = [{"name": "look_up", "description": "Find an order", "input_schema": SCHEMA}]
ROUNDS = 4


def clerk(request):
    """Looks two orders up at once, for some rounds."""
    turn = sum(message["role"] == "assistant" for message in request.prompt["messages"])
    if turn >= ROUNDS:
        return "All orders ship on time."
    return Reply(f"Round {turn}.", *(tool_use("look_up", {"order": 2 * turn + each}) for each in (0, 1)))


def look_up(order: int, rows: int = 30) -> str:
    """Find an order."""
    return json.dumps([{"order": order, "line": line, "item": f"kettle {line}"} for line in range(rows)])


def tool_loop(url, *, system=lambda turn: HANDBOOK, marker=MARKER, rows=30, order=list, keep=0, **settings):
    """`order` arranges the results of parallel tools, and `keep` cuts the history to so many messages."""
    import anthropic

    client = anthropic.Anthropic(base_url=url)
    caching = {"cache_control": marker} if marker else {}
    system_marker = settings.pop("system_marker", marker)
    pause = settings.pop("pause", lambda: None)
    settings = {"model": MODEL, "max_tokens": 500, "tools": TOOLS, **settings}
    messages = [{"role": "user", "content": settings.pop("question", "Are my orders late?")}]
    for turn in range(ROUNDS + 1):
        reply = client.messages.create(
            system=[{"type": "text", "text": system(turn), "cache_control": system_marker}],
            messages=[messages[0], *messages[1:][-keep:]],
            extra_body=caching,
            **settings,
        )
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": look_up(call.input["order"], rows)}
            for call in reply.content
            if call.type == "tool_use"
        ]
        messages += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": order(results)},
        ]
        pause()
    return reply.content[0].text


def graph_agent(url):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic

    agent = create_agent(ChatAnthropic(model=MODEL, base_url=url), [look_up], system_prompt=HANDBOOK)
    return agent.invoke({"messages": [("user", "Are my orders late?")]})["messages"][-1].text


def bedrock_app(url, **options):
    """Converse in a tool loop, whole and streamed, and then InvokeModel."""
    import boto3

    client = boto3.Session().client("bedrock-runtime", "us-east-1", endpoint_url=url, **options)
    messages = [{"role": "user", "content": [{"text": "Are my orders late?"}]}]
    request = {
        "modelId": ON_BEDROCK,
        "system": [{"text": HANDBOOK}, {"cachePoint": {"type": "default"}}],
        "toolConfig": {"tools": [{"toolSpec": {"name": "look_up", "inputSchema": {"json": SCHEMA}}}]},
    }
    for _ in range(ROUNDS):
        reply = client.converse(messages=messages, **request)["output"]["message"]
        calls = [block["toolUse"] for block in reply["content"] if "toolUse" in block]
        results = [
            {"toolResult": {"toolUseId": call["toolUseId"], "content": [{"text": look_up(**call["input"])}]}}
            for call in calls
        ]
        messages += [reply, {"role": "user", "content": results}]
    events = client.converse_stream(messages=messages, **request)["stream"]
    said = "".join(
        each["contentBlockDelta"]["delta"]["text"] for each in events if "contentBlockDelta" in each
    )
    body = {
        "anthropic_version": "bedrock-2023-05-31",
        "max_tokens": 9,
        "messages": [{"role": "user", "content": "Hi"}],
    }
    invoked = json.load(client.invoke_model(modelId=ON_BEDROCK, body=json.dumps(body))["body"])
    return said + " " + invoked["content"][0]["text"]


def team_model(request):
    """Hands work to three subagents at once, two of them twins, and then writes a file by its full path."""
    messages = request.body["messages"]
    turn = sum(message["role"] == "assistant" for message in messages)
    opening = json.dumps(messages[0])
    if "Respond with TEXT ONLY" in json.dumps(messages[-1]):
        return "<summary>The report was written.</summary>"
    if "Count the" in opening:
        return Reply(tool_use("Bash", {"command": "pwd"}), delay=0.05) if turn == 0 else "There are 3."
    if "Write the report" not in opening or turn > 1:
        return "The report is done."
    if turn == 1:
        folder = json.dumps(messages).partition("working directory: ")[2].partition("\\n")[0]
        return Reply(tool_use("Write", {"file_path": f"{folder}/report.txt", "content": "3 of each"}))
    task = {"description": "count", "subagent_type": "general-purpose", "run_in_background": False}
    return Reply(
        *(tool_use("Agent", {**task, "prompt": f"Count the {it}"}) for it in ("cups", "cups", "pots"))
    )


def team_agent(*prompts, **settings):
    import anyio
    from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

    defaults = {"model": MODEL, "setting_sources": [], "allowed_tools": ["Bash", "Write"]}
    options = ClaudeAgentOptions(**{**defaults, **settings})

    async def talk():
        async with ClaudeSDKClient(options) as client:
            for prompt in ("Write the report", *prompts):
                await client.query(prompt)
                last = [message async for message in client.receive_response()][-1]
        return last.result

    answer, report = anyio.run(talk), Path(options.cwd or os.getcwd(), "report.txt")
    return answer, report.exists() and report.read_text()
