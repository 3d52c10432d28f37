"""A support bot with a long handbook and one tool. `test_bot.py` holds its cost down."""

import anthropic

HANDBOOK = "You answer questions about orders. Use the tool, and follow this handbook.\n" + "\n".join(
    f"Rule {number}: an order of class {number} ships within {number % 9 + 1} days, from depot {number % 7}."
    for number in range(1, 101)
)


@anthropic.beta_tool
def class_of_order(order: int) -> str:
    """Find the shipping class of an order."""
    return str(order % 100 + 1)


def answer(question: str) -> str:
    runner = anthropic.Anthropic().beta.messages.tool_runner(
        model="claude-sonnet-4-6",
        max_tokens=500,
        system=[{"type": "text", "text": HANDBOOK, "cache_control": {"type": "ephemeral"}}],
        tools=[class_of_order],
        messages=[{"role": "user", "content": question}],
    )
    return "".join(block.text for block in runner.until_done().content if block.type == "text")
