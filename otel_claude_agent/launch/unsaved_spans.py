"""Stand-ins for the program's own spans that were still open below an agent when their process died."""

from otel_claude_agent.core.recent import Recent
from otel_claude_agent.core.steps import Step

STAND_IN_NAME = "unsaved span"
_REMEMBERED_ENDS = 10_000
"""A task may start a step below a span that has ended. That span is saved, and needs no stand-in."""


class UnsavedSpans:
    """Keeps the steps below such a span in their agent's tree, and so in its sum.

    The delivery process hears of a program's span only when it ends. Until then it knows only the id, from
    the steps that name it as their parent.
    """

    def __init__(self) -> None:
        self._stand_ins: dict[str, Step] = {}
        """By their span ids. The parent of each is its agent."""
        self._ended: Recent[str, None] = Recent(_REMEMBERED_ENDS)

    def note_unknown_parent(self, step: Step, agent: Step) -> None:
        """The step works for that agent, and its parent is none of the open steps."""
        parent_id = step.parent_id
        if parent_id is None or parent_id in self._ended:
            return
        if parent_id == agent.parent_id or step.trace_id != agent.trace_id:
            return  # The program has moved the step out of its agent.
        stand_in = Step(STAND_IN_NAME, step.trace_id, parent_id, agent.span_id, step.start_ns, None, {})
        stand_in.resource, stand_in.sampled = step.resource, step.sampled
        self._stand_ins.setdefault(parent_id, stand_in)

    def note_end(self, step: Step) -> str | None:
        """For a span that had a stand-in, returns the id of its agent."""
        self._ended.put(step.span_id, None)
        stand_in = self._stand_ins.pop(step.span_id, None)
        return stand_in.parent_id if stand_in else None

    def take_below(self, agent: Step) -> list[Step]:
        below = [each for each in self._stand_ins.values() if each.parent_id == agent.span_id]
        return [self._stand_ins.pop(each.span_id) for each in below]
