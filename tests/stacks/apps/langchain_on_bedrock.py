"""LangChain's agent on each of langchain-aws's three chat models."""

from langchain.agents import create_agent
from langchain_aws import ChatAnthropicBedrock, ChatBedrock, ChatBedrockConverse
from weather import ON_BEDROCK, QUESTION, get_weather

for chat_model in (ChatBedrockConverse, ChatBedrock, ChatAnthropicBedrock):
    agent = create_agent(chat_model(model=ON_BEDROCK), tools=[get_weather])
    print(agent.invoke({"messages": [("user", QUESTION)]})["messages"][-1].text)
