"""The examples of the manual, and the names that they take for granted."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
NAMES = """
HANDBOOK = "Orders ship within two days."

def run_query(sql: str) -> str:
    "Run SQL."
    return "3 rows"

def answer(question: str) -> str:
    import anthropic
    request = {"model": "claude-sonnet-4-6", "messages": [{"role": "user", "content": question}]}
    return anthropic.Anthropic().messages.create(max_tokens=9, **request).content[0].text
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)
