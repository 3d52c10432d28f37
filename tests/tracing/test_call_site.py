"""The program's line, its callers and the frameworks, as a call's span names them."""

import asyncio
import inspect

import otel_claude_agent as oca
from otel_claude_agent.integrations import framework_entries
from otel_claude_agent.spans import names
from otel_claude_agent.tracing.call_site import call_site
from tests.support.sdk_calls import QUESTION

HERE = "tests/tracing/test_call_site.py"


def this_line():
    return inspect.currentframe().f_back.f_lineno


def installed(module):
    """A function of an installed module, which calls its first argument with the others."""
    namespace = {}
    path = f"/opt/env/site-packages/{module.replace('.', '/')}.py"
    exec(compile("def call(function, *more): return function(*more)", path, "exec"), namespace)
    return namespace["call"]


def test_the_call_site_is_the_programs_line_also_through_an_adapter(api, spans):
    api.script("Hi", "Hi")
    line = this_line()
    api.client().messages.create(**QUESTION)
    with oca.AnthropicChatModel() as model, oca.labels(customer="acme"):
        model.chat("Hello")
    sites = [(span.attributes["code.file.path"], span.attributes["code.line.number"]) for span in spans.chats]
    assert sites == [(HERE, line + 1), (HERE, line + 3)]
    assert [span.attributes.get("claude_agent.label.customer") for span in spans.chats] == [None, "acme"]
    assert not any(names.FRAMEWORKS in span.attributes for span in spans.chats)


def test_a_wrapper_is_named_with_its_three_nearest_callers_also_past_a_library(api, spans):
    api.script("Hi")
    line = this_line()

    def send(depth):
        if depth:
            return installed("tenacity")(send, depth - 1) if depth == 2 else send(depth - 1)
        return api.client().messages.create(**QUESTION)

    send(5)
    (chat,) = spans.chats
    assert chat.attributes[names.CODE_LINE] == line + 5
    assert chat.attributes[names.CALLERS] == (f"{HERE}:{line + 4}",) * 3


def test_the_frameworks_are_those_below_the_programs_line_with_the_outermost_first():
    def program():
        return installed("smolagents.models")(
            installed("litellm.main"), installed("httpx._client"), call_site
        )

    site = installed("langgraph.pregel.main")(program)
    assert (site.path, site.frameworks) == (HERE, ("smolagents", "litellm"))


def test_an_installed_program_is_named_though_it_has_no_line_of_the_users():
    async def in_a_thread():
        return await asyncio.to_thread(installed("aider.models"), installed("litellm.main"), call_site)

    site = asyncio.run(in_a_thread())
    assert (site.path, site.frameworks) == ("", ("aider", "litellm"))


def test_a_frameworks_own_task_has_the_line_that_entered_it_for_as_long_as_that_lasts():
    async def run():
        return await asyncio.to_thread(call_site)

    def enter():
        return framework_entries._around_deferred("strands", run, None, (), {})

    async def program():
        during = await enter()
        return during, await asyncio.to_thread(call_site)

    during, after = asyncio.run(program())
    assert (during.function.rpartition(".")[2], during.frameworks, after) == ("enter", ("strands",), None)
