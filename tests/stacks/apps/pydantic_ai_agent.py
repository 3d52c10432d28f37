"""pydantic-ai, whole and streamed, with its own spans off and then on."""

from pydantic_ai import Agent
from weather import MODEL, QUESTION, get_weather

for has_own_spans in (False, True):
    Agent.instrument_all(has_own_spans)
    agent = Agent(f"anthropic:{MODEL}", tools=[get_weather])
    print(agent.run_sync(QUESTION).output)
    print(agent.run_stream_sync(QUESTION).get_output())
