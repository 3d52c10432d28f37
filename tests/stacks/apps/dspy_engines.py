"""DSPy's ReAct on its own transport and on LiteLLM, sync and async, and with the API's own tool calls."""

import asyncio

import dspy
from weather import MODEL, QUESTION, URL, get_weather

own = dspy.LM(f"anthropic/{MODEL}", api_base=f"{URL}/v1", cache=False)
on_litellm = dspy.LM(f"anthropic/{MODEL}", api_base=URL, cache=False, engine="litellm")
react = dspy.ReAct("question -> answer", tools=[get_weather])

for model in (own, on_litellm):
    with dspy.context(lm=model):
        print(react(question=QUESTION).answer)
        print(asyncio.run(react.acall(question=QUESTION)).answer)

react.set_lm(own)
with dspy.context(adapter=dspy.ChatAdapter(use_native_function_calling=True)):
    print(react(question=QUESTION).answer)
