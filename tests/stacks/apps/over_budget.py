"""Prints what each way of calling raises under a budget that is spent, and how many calls were refused."""

import asyncio
import importlib.util

import openai
from weather import MODEL, ON_BEDROCK, QUESTION, URL

import otel_claude_agent as oca

MESSAGES = [{"role": "user", "content": QUESTION}]
GATEWAY = {"base_url": f"{URL}/v1", "api_key": "scripted-key"}


def ask(client, model=MODEL):
    return client.chat.completions.create(model=model, messages=MESSAGES)


ways = {
    "openai": lambda: ask(openai.OpenAI(**GATEWAY)),
    "openai, no retries": lambda: ask(openai.OpenAI(**GATEWAY, max_retries=0)),
    "openai, async": lambda: asyncio.run(ask(openai.AsyncOpenAI(**GATEWAY))),
}
if importlib.util.find_spec("dspy"):
    import dspy
    import litellm

    request = {"messages": MESSAGES, "api_base": URL, "num_retries": 2}
    direct = f"anthropic/{MODEL}"
    ways |= {
        "litellm": lambda: litellm.completion(direct, **request),
        "litellm, async": lambda: asyncio.run(litellm.acompletion(direct, **request)),
        "litellm, stream": lambda: list(litellm.completion(f"bedrock/{ON_BEDROCK}", stream=True, **request)),
        "litellm, messages": lambda: asyncio.run(
            litellm.anthropic.messages.acreate(model=direct, max_tokens=9, **request)
        ),
        "dspy": lambda: dspy.LM(direct, api_base=f"{URL}/v1", cache=False)(QUESTION),
    }

with oca.budget(1e-9):
    ask(openai.OpenAI(**GATEWAY))
    for name, call in ways.items():
        with oca.TraceContext() as trace:
            try:
                call()
            except Exception as error:
                print(f"{name}: {type(error).__name__} {trace.summary['modelCalls']}")
    try:
        ask(openai.OpenAI(**GATEWAY))
    except oca.BudgetExceededError:
        try:
            ask(openai.OpenAI(**GATEWAY), "another-model")
        except Exception as error:
            print(f"another model: {type(error).__name__}")
