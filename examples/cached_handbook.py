"""Ask three questions about a long handbook, and pay for the handbook once.

python examples/cached_handbook.py [api|agent]
"""

import sys

import otel_claude_agent as oca

HANDBOOK = "Answer from this handbook, in one sentence.\n" + "\n".join(
    f"Rule {number}: an order of class {number} ships within {number % 9 + 1} days, from depot {number % 7}."
    for number in range(1, 601)
)
QUESTIONS = (
    "How soon does class 12 ship?",
    "Which depot serves class 300?",
    "Is there a rule for class 700?",
)

adapter = oca.ClaudeAgentChatModel if sys.argv[1:] == ["agent"] else oca.AnthropicChatModel

with adapter(system=HANDBOOK) as model:
    for question in QUESTIONS:
        print(question)
        stream = model.stream(question)
        for piece in stream:
            print(piece, end="", flush=True)
        usage, cost = stream.reply.usage, stream.reply.cost_usd
        price = "no known price" if cost is None else f"${cost:.4f}"
        print(f"\n  {usage.cache_read_tokens / usage.input_tokens:.0%} of the input cached, {price}\n")
