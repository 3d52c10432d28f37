"""A LangChain agent on an adapter, with a live trace on stderr. Needs the `langchain` package."""

from langchain.agents import create_agent

import otel_claude_agent as oca
from otel_claude_agent.langchain import ChatClaude

STOCK = {"kettle": 14, "toaster": 0}


@oca.traced_tool
def count_stock(item: str) -> int:
    """How many of an item, named in the singular, are in the warehouse."""
    return STOCK.get(item.lower(), 0)


oca.configure(trace=True)

with oca.AnthropicChatModel(system="You answer questions about a warehouse.") as adapter:
    agent = create_agent(ChatClaude(adapter=adapter), [count_stock])
    state = agent.invoke({"messages": ["How many kettles do we have?"]})

print(state["messages"][-1].text)
