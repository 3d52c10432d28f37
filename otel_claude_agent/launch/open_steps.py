"""The steps that a traced process has started and not ended, kept so that they can be ended if it dies."""

import time
from collections.abc import Iterator

from otel_claude_agent.core.steps import Step
from otel_claude_agent.export.feed import Message, Moment
from otel_claude_agent.spans import names

_MAX_OPEN_STEPS = 100_000


class OpenSteps:
    """One process's open steps, each with all that is known of it so far."""

    def __init__(self) -> None:
        self._messages: dict[str, Message] = {}

    def follow(self, message: Message) -> None:
        step = message.step
        if message.moment is Moment.ENDED:
            self._messages.pop(step.span_id, None)
            if above := self._messages.get(step.parent_id or ""):
                _add_to_agent(above.step, step)
        elif earlier := self._messages.get(step.span_id):
            earlier.step.attributes |= step.attributes
            earlier.step.events, earlier.step.parent_id = step.events, step.parent_id
        elif len(self._messages) < _MAX_OPEN_STEPS:
            self._messages[step.span_id] = message

    def terminate(self) -> Iterator[Message]:
        """The end of each step, for a process that is gone. The innermost comes first."""
        for message in reversed(list(self._messages.values())):
            _end_as_terminated(message.step)
            message.moment = Moment.ENDED
            self.follow(message)
            yield message


def _add_to_agent(above: Step, ended: Step) -> None:
    if above.attributes.get(names.OPERATION) == names.INVOKE_AGENT:
        above.end_ns = ended.end_ns
        if (cost := ended.attributes.get(names.COST)) is not None:
            above.attributes[names.TOTAL_COST] = round(above.attributes.get(names.TOTAL_COST, 0) + cost, 10)


def _end_as_terminated(step: Step) -> None:
    # A loop that was written by hand ends at its last step.
    if not (step.attributes.get(names.AGENT_INFERRED) and step.end_ns):
        step.end_ns, step.failed = max(time.time_ns(), step.start_ns), True
        step.attributes[names.ERROR_TYPE] = "terminated"
    if step.attributes.get(names.OPERATION) == names.CHAT:
        step.attributes[names.FINISH_REASONS] = ["error"]
