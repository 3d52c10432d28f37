"""The passes of a call that the API reports one by one."""

from dataclasses import replace

from otel_claude_agent.billing.usage import Iteration, Usage


def part_of(call: Usage, iteration: Iteration) -> Usage:
    """The iteration's counts, on the terms that only the whole call reports."""
    return replace(
        iteration.usage,
        web_searches=0,
        service_tier=call.service_tier,
        inference_geo=call.inference_geo,
        speed=None if iteration.kind == "advisor_message" else call.speed,
    )


def first_pass(call: Usage) -> Usage:
    """The counts for the prompt as it was sent. Later passes read what the call itself added."""
    return part_of(call, call.iterations[0]) if call.iterations else call
