"""An agent with a handbook that reads page after page, on the framework that the argument names."""

import sys

from weather import MODEL, ON_BEDROCK, URL

HANDBOOK = "Orders ship within two days. " * 500
TASK = "Read the book."


def read_page(number: int) -> str:
    """Read one page of the book."""
    return f"Page {number}. " + "It was a dark night. " * 100


def on_langchain():
    from langchain.agents import create_agent
    from langchain_aws import ChatBedrockConverse

    agent = create_agent(ChatBedrockConverse(model=ON_BEDROCK), tools=[read_page], system_prompt=HANDBOOK)
    return agent.invoke({"messages": [("user", TASK)]}, {"recursion_limit": 100})["messages"][-1].text


def on_pydantic_ai():
    from pydantic_ai import Agent

    return Agent(f"anthropic:{MODEL}", instructions=HANDBOOK, tools=[read_page]).run_sync(TASK).output


def on_strands():
    from strands import Agent, tool

    return Agent(model=ON_BEDROCK, system_prompt=HANDBOOK, tools=[tool(read_page)], callback_handler=None)(
        TASK
    )


def on_litellm():
    import litellm

    schema = {"type": "object", "properties": {"number": {"type": "integer"}}}
    tools = [{"type": "function", "function": {"name": "read_page", "parameters": schema}}]
    messages = [{"role": "system", "content": HANDBOOK}, {"role": "user", "content": TASK}]
    while True:
        reply = (
            litellm.completion(f"anthropic/{MODEL}", messages, tools=tools, api_base=URL).choices[0].message
        )
        if not reply.tool_calls:
            return reply.content
        result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": read_page(len(messages))}
        messages += [reply, result]


print(globals()[f"on_{sys.argv[1]}"]())
