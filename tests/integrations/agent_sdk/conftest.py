from collections import Counter

import pytest

from otel_claude_agent.testing import capture_spans


def outline(message):
    """What stays the same from run to run."""
    if isinstance(message, Exception):
        return (type(message).__name__,)
    content = getattr(message, "content", ())
    blocks = [
        (type(block).__name__, getattr(block, "name", None))
        for block in content
        if not isinstance(block, str)
    ]
    nested = getattr(message, "parent_tool_use_id", None) is not None
    return (type(message).__name__, getattr(message, "subtype", None), nested, *blocks)


@pytest.fixture
def compare(api):
    """Runs a scenario untraced and traced. Returns the spans, if the app saw the same both times."""

    def compare(scenario, *, in_order=True):
        untraced = list(map(outline, scenario()))
        api.requests.clear()
        api.advance(7200)
        with capture_spans() as spans:
            traced = list(map(outline, scenario()))
        assert traced
        assert traced == untraced if in_order else Counter(traced) == Counter(untraced)
        assert not any("synthetic" in f"{span.name}{dict(span.attributes)}" for span in spans.all)
        return spans

    return compare
