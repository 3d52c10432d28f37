"""Strands, whose own tracing is always on, on its default Bedrock model and on the anthropic SDK."""

from strands import Agent, tool
from strands.models.anthropic import AnthropicModel
from weather import MODEL, ON_BEDROCK, QUESTION, get_weather

for model in (ON_BEDROCK, AnthropicModel(model_id=MODEL, max_tokens=99)):
    print(Agent(model=model, tools=[tool(get_weather)], callback_handler=None)(QUESTION))
