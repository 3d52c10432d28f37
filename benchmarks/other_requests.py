"""What tracing adds to a request that is not for Claude. The sending itself is left out.

python -m benchmarks.other_requests
"""

import functools
import timeit

import httpx2
from botocore.client import BaseClient

import otel_claude_agent as oca

MESSAGES = [{"role": "user", "content": "Tell me some more about it. " * 18}] * 200
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}}
TOOL = {
    "type": "function",
    "function": {"name": "look", "description": "Finds a thing. " * 12, "parameters": SCHEMA},
}
CHAT = "/v1/chat/completions"
POSTS = {
    "POST to another path": ("/orders", {}),
    "another model on Converse": ("/model/amazon.nova-pro-v1%3A0/converse", {"messages": MESSAGES}),
    "another model, named first": (CHAT, {"model": "gpt-5", "messages": MESSAGES, "tools": [TOOL] * 20}),
    "another model, after 100 kB": (CHAT, {"messages": MESSAGES, "model": "gpt-5"}),
    "the same, before 20 tools": (CHAT, {"messages": MESSAGES, "model": "gpt-5", "tools": [TOOL] * 20}),
}


def microseconds(call):
    return min(timeit.repeat(call, number=1000, repeat=100)) * 1000


def main():
    httpx2.Client.send = lambda client, request: None
    BaseClient._make_api_call = lambda client, operation, parameters: None
    http, aws = httpx2.Client(), object.__new__(BaseClient)

    def send(request):
        http.send(request)

    requests = {"GET": httpx2.Request("GET", "http://localhost/")}
    for name, (path, body) in POSTS.items():
        requests[name] = httpx2.Request("POST", f"http://localhost{path}", json=body)
    calls = {f"httpx2: {name}": functools.partial(send, request) for name, request in requests.items()}
    calls["botocore: another service"] = lambda: aws._make_api_call("GetObject", {})
    calls["botocore: another model"] = lambda: aws._make_api_call(
        "Converse", {"modelId": "amazon.nova-pro-v1:0"}
    )

    untraced = {name: microseconds(call) for name, call in calls.items()}
    with oca.instrument():
        for name, call in calls.items():
            print(f"{name:40}{microseconds(call) - untraced[name]:5.1f} µs")


if __name__ == "__main__":
    main()
