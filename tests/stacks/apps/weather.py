"""What every app shares: a question, a tool, and where Claude is."""

import os

URL = os.environ["ANTHROPIC_BASE_URL"]
MODEL = "claude-sonnet-4-6"
ON_BEDROCK = f"us.anthropic.{MODEL}"
QUESTION = "What should I pack for Tromso?"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
MESSAGES_TOOLS = [{"name": "get_weather", "input_schema": SCHEMA}]
CHAT_TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": SCHEMA}}]


def get_weather(city: str) -> str:
    """Look up today's weather."""
    return f"sunny-result for {city}"
