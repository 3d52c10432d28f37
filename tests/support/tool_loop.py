"""One conversation as made-up spans with real descriptions of their prompts. No request is sent."""

import msgspec

from otel_claude_agent.core.records import SentRequest
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.spans import names
from tests.support.conversations import Worker
from tests.support.long_agent import prose
from tests.support.saved import SONNET, Saved, at


def tool_loop(turns):
    """Each turn is the tools that one reply calls at once, each as its name and the words of its result."""
    saved, worker, cached, total = Saved(), Worker(), 0, 3000
    agent = saved.agent("loop", 0, (len(turns) + 1) * 1000)
    messages = [{"role": "user", "content": prose(0, 2000)}]
    for number, tools in enumerate([*turns, []]):
        start = number * 1000
        params = {"model": SONNET, "cache_control": {"type": "ephemeral"}, "messages": messages}
        body = msgspec.json.encode(params)
        request = SentRequest(body, params, SONNET, "scope", None, at(start), at(start + 100))
        verdict = worker.judge(request, Usage(0, 30, cached, total - cached))
        usage = {names.CACHE_READ_TOKENS: cached, names.CACHE_WRITE_TOKENS: total - cached}
        described = usage | {names.PROMPT: verdict.prompt}
        saved.chat(start, start + 700, agent, described, tokens=(total, 30), cost=None)
        cached, calls, results = total, [], []
        for position, (name, words) in enumerate(tools):
            saved.tool(name, start + 700 + position, start + 990, agent)
            call_id = f"toolu_{number}_{position}"
            calls.append({"type": "tool_use", "id": call_id, "name": name, "input": {"page": call_id}})
            results.append({"type": "tool_result", "tool_use_id": call_id, "content": prose(call_id, words)})
            total += 45 + round(1.5 * words)
        messages += ({"role": "assistant", "content": calls}, {"role": "user", "content": results})
    return saved
