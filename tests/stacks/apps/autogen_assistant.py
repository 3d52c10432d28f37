"""AutoGen, whose own tracing is always on."""

import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.anthropic import AnthropicChatCompletionClient
from weather import MODEL, QUESTION, get_weather

ABILITIES = dict.fromkeys(("vision", "json_output", "structured_output"), False)


async def main():
    model = AnthropicChatCompletionClient(
        model=MODEL, model_info={**ABILITIES, "function_calling": True, "family": "unknown"}
    )
    agent = AssistantAgent("packer", model, tools=[get_weather], max_tool_iterations=2)
    print((await agent.run(task=QUESTION)).messages[-1].content)
    await model.close()


asyncio.run(main())
