"""An ordinary anthropic program that knows nothing of tracing. Each argument is the day for one agent run."""

import sys

import anthropic

HANDBOOK = "Answer from the census only. " * 300


@anthropic.beta_tool
def population(city: str) -> str:
    """The number of people in a city."""
    return {"Oslo": "717,710"}[city]


client = anthropic.Anthropic()
for day in sys.argv[1:]:
    runner = client.beta.messages.tool_runner(
        model="claude-sonnet-4-6",
        max_tokens=1024,
        system=[
            {"type": "text", "text": f"Today is {day}. {HANDBOOK}", "cache_control": {"type": "ephemeral"}}
        ],
        tools=[population],
        messages=[{"role": "user", "content": "How many people live in Oslo?"}],
        stream=True,
    )
    try:
        print(runner.until_done().content[0].text)
    except anthropic.BadRequestError:
        print("refused")
