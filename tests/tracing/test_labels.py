import asyncio

import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import otel_claude_agent as oca
from otel_claude_agent.testing import capture_spans
from tests.support.sdk_calls import only

step = oca.traced_tool(lambda: None)


def labels_of(spans):
    prefix = "claude_agent.label."
    return [
        {
            name.removeprefix(prefix): value
            for name, value in span.attributes.items()
            if name.startswith(prefix)
        }
        for span in spans.all
    ]


def test_labels_nest_and_follow_tasks(spans):
    async def work():
        step()

    async def main():
        with oca.labels(customer="acme", tier=1):
            with oca.labels(tier=None, team="a"):
                task = asyncio.create_task(work())
            step()
        await task
        step()

    asyncio.run(main())
    assert labels_of(spans) == [{"customer": "acme", "tier": 1}, {"customer": "acme", "team": "a"}, {}]


def test_the_decorator_covers_every_kind_of_function_and_not_its_reader(spans):
    @oca.labels(kind="plain")
    def plain():
        step()

    @oca.labels(kind="coroutine")
    async def coroutine():
        step()

    @oca.labels(kind="generator")
    def generator():
        yield step()

    @oca.labels(kind="async generator")
    async def async_generator():
        yield step()

    async def main():
        await coroutine()
        async for _ in async_generator():
            step()

    plain()
    for _ in generator():
        step()
    asyncio.run(main())
    kinds = [each.get("kind") for each in labels_of(spans)]
    assert kinds == ["plain", "generator", None, "coroutine", "async generator", None]


def test_only_three_entries_are_taken_from_baggage(spans):
    entries = {"gen_ai.conversation.id": "c", "session.id": "s", "user.id": "u", "password": "p"}
    carried = None
    for name, value in entries.items():
        carried = baggage.set_baggage(name, value, carried)
    token = context.attach(carried)
    step()
    context.detach(token)
    assert [only(spans.all).attributes.get(name) for name in entries] == ["c", "s", "u", None]


@pytest.mark.parametrize("named", [(), ("customer",)])
def test_labels_reach_metrics_only_if_they_are_named(named):
    reader = InMemoryMetricReader()
    with (
        capture_spans(meter_provider=MeterProvider([reader]), metric_labels=named),
        oca.labels(customer="a", order=1),
    ):
        step()
    (point,) = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics[0].data.data_points
    assert [name.rpartition(".")[2] for name in point.attributes if "label" in name] == list(named)
