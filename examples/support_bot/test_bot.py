"""Run `pytest examples/support_bot`. It needs no key, as the answers come from the tape in `tapes/`.

Put `datetime.now()` before `HANDBOOK` in the request, and the test fails with the block and the fix.
This tape was recorded against the scripted API. `--claude-record` records it from the real one.
"""

import pytest

from .bot import answer


@pytest.mark.claude_tape
def test_two_questions_share_the_cached_handbook(claude_trace):
    assert "4 days" in answer("How soon does order 7011 ship?")
    assert "depot 1" in answer("Which depot sends order 5049?").lower()
    claude_trace.assert_cost_below(0.012)
