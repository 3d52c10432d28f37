"""The steps that a traced process has started and not ended, kept so that they can be ended if it dies."""

import time
from collections.abc import Iterator
from weakref import WeakValueDictionary

from otel_claude_agent.core.cost_totals import AgentCost
from otel_claude_agent.core.steps import Step
from otel_claude_agent.export.feed import Message, Moment
from otel_claude_agent.launch.unsaved_spans import UnsavedSpans
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import amount_of, has_usage, is_partial
from otel_claude_agent.spans.attributes import describe_agent_cost

_MAX_OPEN_STEPS = 100_000


class OpenSteps:
    """One process's open steps, each with all that is known of it so far."""

    def __init__(self) -> None:
        self._messages: dict[str, Message] = {}
        self._open_costs: dict[str, AgentCost] = {}
        self._costs: WeakValueDictionary[str, AgentCost] = WeakValueDictionary()
        """Where a call of each agent counts. After a subagent's end, that is with the agent above it."""
        self._unsaved = UnsavedSpans()

    def follow(self, message: Message) -> None:
        step = message.step
        if step.span_id not in self._messages:
            self._note_parent(step, _agent_id_of(step))
        if message.moment is Moment.ENDED:
            self._end(step)
        elif earlier := self._messages.get(step.span_id):
            earlier.step.attributes |= step.attributes
            earlier.step.events, earlier.step.parent_id = step.events, step.parent_id
            if earlier.step.local and step.local:
                earlier.step.local.agent_id = step.local.agent_id
        elif len(self._messages) < _MAX_OPEN_STEPS:
            self._messages[step.span_id] = message
            if _operation_of(step) == names.INVOKE_AGENT:
                cost = AgentCost(above=self._costs.get(_agent_id_of(step)))
                self._open_costs[step.span_id] = self._costs[step.span_id] = cost

    def terminate(self) -> Iterator[Message]:
        """The end of each step, for a process that is gone. Model calls come first, then the innermost."""
        newest_first = reversed(self._messages.values())
        for message in sorted(newest_first, key=lambda each: _operation_of(each.step) != names.CHAT):
            step = message.step
            _end_as_terminated(step)
            if cost := self._open_costs.get(step.span_id):
                describe_agent_cost(cost, step.attributes)
                for stand_in in self._unsaved.take_below(step):
                    stand_in.end_ns = step.end_ns
                    yield Message(Moment.ENDED, stand_in)
            self._end(step)
            message.moment = Moment.ENDED
            yield message

    def _note_parent(self, step: Step, agent_id: str) -> None:
        if step.parent_id not in self._messages and (agent := self._messages.get(agent_id)):
            self._unsaved.note_unknown_parent(step, agent.step)

    def _end(self, step: Step) -> None:
        self._messages.pop(step.span_id, None)
        if self._open_costs and (agent_above := self._unsaved.note_end(step)):
            self._note_parent(step, agent_above)  # It may stand in another span of the program's.
        own_cost = self._open_costs.pop(step.span_id, None)
        if own_cost:
            self._unsaved.take_below(step)
        if own_cost and own_cost.above:
            self._costs[step.span_id] = own_cost.above
        agent_id = _agent_id_of(step)
        if agent := self._messages.get(agent_id):
            agent.step.end_ns = step.end_ns
        if agent_id and _operation_of(step) == names.CHAT and (cost := self._costs.get(agent_id)):
            cost.carry_up(
                amount_of(step.attributes, names.COST),
                has_usage=has_usage(step.attributes),
                is_partial=is_partial(step),
                is_estimated=step.attributes.get(names.COST_ESTIMATED) is True,
            )


def _operation_of(step: Step) -> object:
    return step.attributes.get(names.OPERATION)


def _agent_id_of(step: Step) -> str:
    return step.local.agent_id if step.local else ""


def _end_as_terminated(step: Step) -> None:
    # A loop that was written by hand ends at its last step.
    if not (step.attributes.get(names.AGENT_INFERRED) and step.end_ns):
        step.end_ns, step.failed = max(time.time_ns(), step.start_ns), True
        step.attributes[names.ERROR_TYPE] = "terminated"
    if _operation_of(step) == names.CHAT:
        step.attributes[names.FINISH_REASONS] = ["error"]
