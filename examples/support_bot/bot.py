"""A support bot with a long handbook and one tool. `test_bot.py` holds its cost down."""

import anthropic

HANDBOOK = "You answer questions about orders. Use the tool, and follow this handbook.\n" + "\n".join(
    f"Rule {number}: an order of class {number} ships within {number % 9 + 1} days, from depot {number % 7}."
    for number in range(1, 101)
)
TOOL = {
    "name": "class_of_order",
    "description": "Find the shipping class of an order.",
    "input_schema": {"type": "object", "properties": {"order": {"type": "integer"}}},
}


def class_of_order(order: int) -> str:
    return str(order % 100 + 1)


def answer(question: str) -> str:
    client, messages = anthropic.Anthropic(), [{"role": "user", "content": question}]
    while True:
        reply = client.messages.create(
            model="claude-sonnet-4-6",
            max_tokens=500,
            system=[{"type": "text", "text": HANDBOOK, "cache_control": {"type": "ephemeral"}}],
            tools=[TOOL],
            messages=messages,
        )
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": class_of_order(**block.input)}
            for block in reply.content
            if block.type == "tool_use"
        ]
        if not results:
            return "".join(block.text for block in reply.content if block.type == "text")
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
