"""Apps with a long handbook, one for each way of calling Claude. The arguments name those to run.

A name may end in `-slow`, for which the API pauses, or in `-single`, for long questions without follow-ups.
Each takes the code of the report's fix from `code.json`, if it is there, and pastes it into its own call.
"""

import asyncio
import json
import re
import sys
from pathlib import Path

from weather import MODEL, ON_BEDROCK, URL

import otel_claude_agent as oca


def read_page(number: int) -> str:
    """Read one page of the book.

    Args:
        number: The page.
    """
    return f"Page {number}. " + "It was a dark night. " * 200


def pasted(callee, **variables):
    """The arguments that the fix adds to this call."""
    if not code:
        return {}
    *imports, line = code.splitlines()
    exec("\n".join(imports), variables)
    return eval(f"dict({re.fullmatch(re.escape(callee + '(..., ') + '(.*)[)]', line)[1]})", variables)


def questions(task):
    return [task] if is_single else [f"{task} Question {turn}. " * 130 for turn in range(4)]


def sdk(system, task):
    import anthropic

    client, messages = anthropic.Anthropic(), []
    for question in questions(task):
        messages.append({"role": "user", "content": question})
        request = {"system": system, "messages": messages, **pasted("client.messages.create", system=system)}
        reply = client.messages.create(model=MODEL, max_tokens=99, **request)  # sdk
        messages.append({"role": "assistant", "content": reply.content})


def tool_runner(system, task):
    import anthropic

    request = {"system": system, "messages": [{"role": "user", "content": task}]}
    request |= pasted("client.beta.messages.tool_runner", system=system)
    tools = [anthropic.beta_tool(read_page)]
    runner = anthropic.Anthropic().beta.messages.tool_runner(
        model=MODEL, max_tokens=99, tools=tools, **request
    )
    runner.until_done()  # tool_runner


def boto3(system, task):
    import boto3

    client, messages = boto3.client("bedrock-runtime"), []
    for question in questions(task):
        messages.append({"role": "user", "content": [{"text": question}]})
        request = {"system": [{"text": system}], "messages": messages}
        reply = client.converse(modelId=ON_BEDROCK, **request | pasted("client.converse", **request))  # boto3
        messages.append(reply["output"]["message"])


def langchain_agent(system, task):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic

    agent = create_agent(
        ChatAnthropic(model=MODEL), [read_page], system_prompt=system, **pasted("create_agent")
    )
    agent.invoke({"messages": [("user", task)]})  # langchain_agent


def langchain_agent_on_bedrock(system, task):
    from langchain.agents import create_agent
    from langchain_aws import ChatBedrockConverse

    model = ChatBedrockConverse(model=ON_BEDROCK)
    agent = create_agent(model, [read_page], system_prompt=system, **pasted("create_agent"))
    asyncio.run(agent.ainvoke({"messages": [("user", task)]}))  # langchain_agent_on_bedrock


def langchain_model(system, task):
    from langchain_anthropic import ChatAnthropic

    async def chat(model, messages):
        for question in questions(task):
            messages.append(("user", question))
            messages.append(await model.ainvoke(messages, **pasted("model.invoke")))  # langchain_model

    # This switch caches only within a conversation. A second one would get a second fix, to apply by hand.
    if "first" in task:
        asyncio.run(chat(ChatAnthropic(model=MODEL), [("system", system)]))


def langchain_model_on_bedrock(system, task):
    from langchain_aws import ChatBedrockConverse

    model, messages = ChatBedrockConverse(model=ON_BEDROCK), [("system", system)]
    for question in questions(task):
        messages.append(("user", question))
        messages.append(model.invoke(messages, **pasted("model.invoke")))  # langchain_model_on_bedrock


def pydantic_ai(system, task):
    from pydantic_ai import Agent

    reader = Agent(f"anthropic:{MODEL}", instructions=system, tools=[read_page], **pasted("Agent"))
    reader.run_sync(task)  # pydantic_ai
    assert reader.name == "reader"


def pydantic_ai_on_bedrock(system, task):
    from pydantic_ai import Agent

    async def together(reader, idler):
        first = reader.run(task)  # pydantic_ai_on_bedrock
        second = idler.run("Nothing.")
        await asyncio.gather(first, second)
        assert reader.name != "instance"

    reader = Agent(f"bedrock:{ON_BEDROCK}", instructions=system, tools=[read_page], **pasted("Agent"))
    asyncio.run(together(reader, Agent("test")))


def strands(system, task):
    from strands import Agent, tool
    from strands.models import BedrockModel

    model = BedrockModel(model_id=ON_BEDROCK, **pasted("BedrockModel"))
    Agent(model, system_prompt=system, tools=[tool(read_page)], callback_handler=None)(task)  # strands


def strands_on_the_sdk(system, task):
    from strands import Agent, tool
    from strands.models.anthropic import AnthropicModel

    model = AnthropicModel(model_id=MODEL, max_tokens=99, **pasted("AnthropicModel"))
    agent = Agent(model, system_prompt=system, tools=[tool(read_page)], callback_handler=None)
    asyncio.run(agent.invoke_async(task))  # strands_on_the_sdk


def litellm(system, task):
    import litellm

    messages = [{"role": "system", "content": system}]
    for question in questions(task):
        messages.append({"role": "user", "content": question})
        switch = pasted("litellm.completion")
        reply = litellm.completion(f"anthropic/{MODEL}", messages, api_base=URL, **switch)  # litellm
        messages.append({"role": "assistant", "content": reply.choices[0].message.content})


def smolagents(system, task):
    from smolagents import LiteLLMModel, ToolCallingAgent, tool

    model = LiteLLMModel(f"anthropic/{MODEL}", api_base=URL, **pasted("LiteLLMModel"))
    agent = ToolCallingAgent([tool(read_page)], model, instructions=system, verbosity_level=-1)
    agent.run(task)  # smolagents


def openai_agents(system, task):
    from agents import Agent, ModelSettings, Runner, function_tool
    from agents.extensions.models.litellm_model import LitellmModel

    model, tools = LitellmModel(f"anthropic/{MODEL}", base_url=URL), [function_tool(read_page)]
    switch = pasted("Agent", ModelSettings=ModelSettings)
    agent = Agent("reader", instructions=system, model=model, tools=tools, **switch)
    Runner.run_sync(agent, task)  # openai_agents


codes = json.loads(Path("code.json").read_text())
for case in sys.argv[1:]:
    code, app, is_single = codes.get(case), globals()[case.partition("-")[0]], case.endswith("-single")
    handbook = f"The handbook of {case}. " + "Orders ship within two days. " * 400
    with oca.labels(case=case):
        for book in ("first", "second", "third") if is_single else ("first", "second"):
            app(handbook, f"Read the {book} book. " * (300 if is_single else 1))
