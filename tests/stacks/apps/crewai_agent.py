"""A CrewAI crew with one agent."""

import crewai
from crewai.tools import tool
from weather import MODEL, QUESTION, URL, get_weather

model = crewai.LLM(model=f"anthropic/{MODEL}", base_url=URL)
agent = crewai.Agent(role="Packer", goal="Advise", backstory="Travels.", tools=[tool(get_weather)], llm=model)
task = crewai.Task(description=QUESTION, expected_output="A word", agent=agent)
print(crewai.Crew(agents=[agent], tasks=[task], tracing=False).kickoff())
