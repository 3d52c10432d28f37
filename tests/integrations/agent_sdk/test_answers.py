"""Blocks are sorted into answers, in whatever order their frames and their rows come."""

from hypothesis import given
from hypothesis import strategies as st

from otel_claude_agent.integrations.agent_sdk.answers import Answers


def entry(call, block, message_id, **more):
    message = {"id": message_id, "usage": {"input_tokens": 100 + call}}
    return {"timestamp": f"{call}.{block}", "message": message, **more}


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=3), max_size=5), st.booleans(), st.randoms())
def test_each_request_has_one_answer(calls, shares_id, random):
    """Each call is a list of blocks, true for those that also have a frame."""
    blocks = [(call, block) for call, each in enumerate(calls) for block in range(len(each))]
    rows, frames = blocks[::-1], [(call, block) for call, block in blocks[::-1] if calls[call][block]]
    answers, by_request, seen = Answers(), {}, set()
    while rows or frames:
        source = random.choice([each for each in (rows, frames) if each])
        call, block = source.pop()
        message_id = "relay" if shares_id else f"msg_{call}"
        if source is rows:
            answer = answers.of_row(message_id, entry(call, block, message_id, requestRef=f"r{call}"), 0)
            assert by_request.setdefault(call, answer) is answer
        else:
            answer = answers.of_frame(message_id, entry(call, block, message_id), is_awaited=False)
        seen.add(answer)
    assert len(seen) == len(set(by_request.values())) == len(calls)
