"""The requests that the workloads send and the replies that they get."""

import json
from dataclasses import dataclass
from typing import Any

from benchmarks.overhead.prose import Prose

Json = dict[str, Any]

MODEL = "claude-sonnet-4-6"
# Shaped like an API key. It stands in one tool result of the long history.
SECRET = "sk-ant-api03-" + "Zx7Qm2Lp9Rt4" * 7 + "AA"
STREAM_DELTAS = 1000
_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}

_fixed = Prose(seed=1)
_fresh = Prose(seed=2)


@dataclass(frozen=True)
class Exchange:
    """One use of the SDK: its arguments, the API's replies, and texts that content capture has to keep."""

    request: Json
    replies: list[Json]
    inputs: list[str]
    output: str
    streamed: bool = False


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _tool_use(prose: Prose, name: str) -> Json:
    arguments = {"query": prose.text(1, 1), "limit": 20}
    return {"type": "tool_use", "id": prose.identifier("toolu"), "name": name, "input": arguments}


def _tool(number: int) -> Json:
    properties = {
        "query": {"type": "string", "description": _fixed.text(1, 1)},
        "limit": {"type": "integer", "description": _fixed.text(1, 1)},
        "order": {"type": "string", "enum": ["newest", "oldest"]},
    }
    schema = {"type": "object", "properties": properties, "required": ["query"]}
    return {"name": f"search_{number}", "description": _fixed.text(1, 3), "input_schema": schema}


def _tool_round(number: int) -> list[Json]:
    call = _tool_use(_fixed, f"search_{number % 20}")
    rows = [{"id": _fixed.identifier("row"), "note": _fixed.text(1, 1)} for _ in range(1 + number % 5)]
    found = f"ANTHROPIC_API_KEY={SECRET}" if number == 25 else json.dumps(rows)
    return [
        {"role": "user", "content": _fixed.text(1, 3)},
        {"role": "assistant", "content": [_text(_fixed.text(1, 2)), call]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call["id"], "content": found}]},
        {"role": "assistant", "content": [_text(_fixed.text(2, 6))]},
    ]


def _history() -> list[Json]:
    """199 messages, cached up to the last."""
    messages = [message for number in range(50) for message in _tool_round(number)][:-1]
    messages[-1]["content"][-1].update(_BREAKPOINT)
    return messages


_SHORT_SYSTEM = _fixed.text(2, 2)
_LONG_SYSTEM = [_text(_fixed.text(50, 50)) | _BREAKPOINT]
_TOOLS = [_tool(number) for number in range(20)]
_HISTORY = _history()
_EARLIER_QUESTIONS = [message["content"] for message in _HISTORY if isinstance(message["content"], str)]
SHARED_DELTAS = [f" {word}" for word in _fixed.text(100, 100).split(" ")[: STREAM_DELTAS - 1]]
SHARED_TEXT = "".join(SHARED_DELTAS)
TOOL_RESULT = _fixed.text(3, 3)


def _reply(content: list[Json], *, tokens_in: int, tokens_out: int, cached: int = 0) -> Json:
    return {
        "id": _fresh.identifier("msg"),
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": content,
        "stop_reason": "tool_use" if content[-1]["type"] == "tool_use" else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": tokens_in,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": cached,
            "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0},
            "output_tokens": tokens_out,
            "service_tier": "standard",
            "inference_geo": "global",
        },
    }


def _ask(question: str, earlier: list[Json], **more: Any) -> Json:
    messages = [*earlier, {"role": "user", "content": question}]
    return {"model": MODEL, "max_tokens": 4096, "system": _SHORT_SYSTEM, "messages": messages, **more}


def small() -> Exchange:
    question, answer = _fresh.text(1, 2), _fresh.text(2, 3)
    reply = _reply([_text(answer)], tokens_in=74, tokens_out=53)
    return Exchange(_ask(question, []), [reply], [question], answer)


def long_history() -> Exchange:
    question, answer = _fresh.text(1, 2), _fresh.text(2, 6)
    request = _ask(question, _HISTORY, system=_LONG_SYSTEM, tools=_TOOLS)
    reply = _reply([_text(answer)], tokens_in=31, tokens_out=87, cached=23_418)
    return Exchange(request, [reply], [*_EARLIER_QUESTIONS, question], answer)


def long_answer() -> Exchange:
    question, answer = _fresh.text(1, 2), _fresh.text(1, 1) + SHARED_TEXT
    reply = _reply([_text(answer)], tokens_in=74, tokens_out=1412)
    return Exchange(_ask(question, []), [reply], [question], answer, streamed=True)


def tool_loop() -> Exchange:
    question, answer = _fresh.text(1, 2), _fresh.text(2, 3)
    replies = [
        _reply([_text(_fresh.text(1, 1)), _tool_use(_fresh, "search")], tokens_in=tokens, tokens_out=91)
        for tokens in (612, 788)
    ]
    replies.append(_reply([_text(answer)], tokens_in=964, tokens_out=53))
    return Exchange(_ask(question, []), replies, [question], answer)
