"""A `@traced_tool` that yields: its span lasts until its last item, and is current only while it runs."""

import asyncio
import inspect

import pytest
from opentelemetry import trace

import otel_claude_agent as oca


def current_name():
    return getattr(trace.get_current_span(), "name", None)


@oca.traced_tool
def rows(fails):
    yield current_name()
    with oca.labels(part="second"):
        yield current_name()
        inner()
    if fails:
        raise LookupError


@oca.traced_tool(name="rows")
async def async_rows(fails):
    for row in rows.__wrapped__(fails):
        yield row


@oca.traced_tool
def inner(): ...


def read_sync(on_item, fails=False, count=None):
    items = rows(fails)
    for number, item in enumerate(items, 1):
        on_item(item)
        if number == count:
            items.close()


def read_async(on_item, fails=False, count=None):
    async def main():
        items, number = async_rows(fails), 0
        async for item in items:
            on_item(item)
            if (number := number + 1) == count:
                await items.aclose()

    asyncio.run(main())


both = pytest.mark.parametrize("read", [read_sync, read_async])


def test_it_is_still_a_generator_function():
    assert inspect.isgeneratorfunction(rows)
    assert inspect.isasyncgenfunction(async_rows)


@both
def test_the_span_covers_every_item_and_stays_out_of_the_reader(spans, read):
    seen = []
    read(lambda item: seen.append((item, current_name(), len(spans.tools))))
    assert seen == [("execute_tool rows", None, 0)] * 2
    outer, child = sorted(spans.tools, key=lambda span: span.start_time)
    assert child.parent.span_id == outer.context.span_id
    assert child.attributes["claude_agent.label.part"] == "second"


@both
def test_an_exception_fails_the_span(spans, read):
    with pytest.raises(LookupError):
        read(str, fails=True)
    assert [span.attributes.get("error.type") for span in spans.tools].count("LookupError") == 1


@both
def test_leaving_early_is_no_failure(spans, read):
    read(str, count=1)
    [span] = spans.tools
    assert "error.type" not in span.attributes
