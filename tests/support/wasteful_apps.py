"""Apps that waste money. Each takes the set of its mistakes, and with none it follows the advice for them."""

import json
import random
import re

from tests.support.agents import options, run_query
from tests.support.conversations import MARK, MARK_1H, prose, text, tool

APPS = []
POLICY = prose("policy", 6000)
TOOLS = [tool(name, 150) for name in ("orders", "track", "refund", "escalate", "stock", "coupon")]


def wasteful(*causes, mistakes):
    def register(app):
        APPS.append((app, frozenset(mistakes.split()), set(causes)))
        return app

    return register


def count_word_pieces(block):
    """Not four characters a token: one for each digit and sign, and one for up to five letters."""
    words = block.get("text") or json.dumps(block)
    return len(re.findall(r"[A-Za-z]{1,5}|\S", words))


def user(*blocks):
    return {"role": "user", "content": [text(each) if isinstance(each, str) else each for each in blocks]}


def document(seed, tokens):
    return {
        "type": "document",
        "source": {"type": "text", "media_type": "text/plain", "data": prose(seed, tokens)},
    }


def marked(messages, mark=MARK):
    *earlier, last = messages
    return [*earlier, {**last, "content": [*last["content"][:-1], last["content"][-1] | mark]}]


def chat(world, who, turns, request, pause=0):
    """`request(history)` gives the fields of each call."""
    history = []
    for turn in range(turns):
        history.append(user(f"{who}: {prose((who, turn), 60)}"))
        history.append(world.ask(text(prose((who, turn, "reply"), 250)), **request(history)))
        world.wait(pause)


def use_tool(name, arguments, call_id):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def result(call_id, content):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


@wasteful(
    "tools_changed",
    "system_changed",
    "messages_changed",
    "no_breakpoint",
    mistakes="time order window document",
)
def support_bot(world, bad):
    chance = random.Random(1)

    def ask(history, topic, reply):
        starts = [
            n for n, each in enumerate(history) if each["role"] == "user" and "text" in each["content"][0]
        ]
        first, *rest = marked(history[starts[-3:][0] :] if "window" in bad else history)
        manual = document(topic, 5000) | ({} if "document" in bad else MARK)
        now = f" Now: {chance.random()}" if "time" in bad else ""
        return world.ask(
            reply,
            system=[text(f"You are support.{now}\n{POLICY}", MARK)],
            tools=chance.sample(TOOLS, len(TOOLS)) if "order" in bad else TOOLS,
            messages=[user(manual, *first["content"]), *rest],
        )

    for customer in range(6):
        history = []
        for turn in range(7):
            history.append(user(f"Customer {customer}: {prose((customer, turn), 20)}"))
            if turn in (1, 4):
                call_id = f"call_{customer}_{turn}"
                history.append(ask(history, customer % 2, use_tool("orders", {"page": turn}, call_id)))
                history.append(user(result(call_id, prose(call_id, 900))))
            history.append(ask(history, customer % 2, text(prose((customer, turn, "reply"), 100))))


@wasteful("no_breakpoint", mistakes="unmarked")
def chats_with_no_marker(world, bad):
    for who in range(4):
        if bad:
            chat(world, who, 8, lambda history: {"system": POLICY, "messages": history})
        else:
            chat(world, who, 8, lambda history: {"system": [text(POLICY, MARK)], "messages": marked(history)})


@wasteful("no_breakpoint", "system_changed", mistakes="unmarked time")
def tool_loop_behind_a_system_prompt(world, bad):
    history = [user("Go through the ledgers.")]
    for step in range(12):
        clock = f"It is 12:{step:02}."
        messages = history if "unmarked" in bad else marked(history)
        if "time" not in bad:
            messages = [*messages[:-1], user(*messages[-1]["content"], clock)]
        system = [text(POLICY + clock * ("time" in bad), MARK)]
        history.append(
            world.ask(
                use_tool("orders", {"page": step}, f"c{step}"), system=system, tools=TOOLS, messages=messages
            )
        )
        history.append(user(result(f"c{step}", prose(step, 2500))))


@wasteful("no_breakpoint", mistakes="marker")
def marker_after_the_document(world, bad):
    for number in range(10):
        parts = [document("terms", 15000), text(f"Question {number}?")]
        parts[bool(bad)] |= MARK
        world.ask(text("Yes."), system=[text(prose("brief", 1500), MARK)], messages=[user(*parts)])


@wasteful("messages_changed", mistakes="joined")
def document_and_question_in_one_string(world, bad):
    for number in range(15):
        contract, question = prose(("contract", number // 5), 9000), prose(number, 40 + number)
        parts = [f"{contract}\n{question}"] if bad else [text(contract, MARK), question]
        world.ask(text("Yes."), system="Answer from the contract.", messages=[user(*parts)])


@wasteful("tools_changed", "system_changed", mistakes="order time")
def a_process_for_each_call(world, bad):
    for job in range(8):
        world.restart()
        tools = random.Random(job).sample(TOOLS, len(TOOLS)) if "order" in bad else TOOLS
        policy = f"{POLICY[:9000]}{f' Job {job * 997}. ' if 'time' in bad else ''}{POLICY[9000:]}"
        world.ask(text("Done."), system=[text(policy, MARK)], tools=tools, messages=[user(f"Job {job}")])


@wasteful("expired", "tools_changed", mistakes="lifetime order")
def a_cron_job(world, bad):
    for job in range(10):
        world.restart()
        tools = random.Random(job).sample(TOOLS, len(TOOLS)) if "order" in bad else TOOLS
        system = [text(POLICY, MARK if "lifetime" in bad else MARK_1H)]
        world.ask(text("Done."), system=system, tools=tools, messages=[user(f"Job {job}")])
        world.wait(600)


@wasteful("expired", "no_breakpoint", mistakes="unmarked")
def slow_chats_with_no_marker(world, bad):
    chat(
        world,
        "Ada",
        12,
        lambda history: {"system": POLICY, "messages": history if bad else marked(history, MARK_1H)},
        480,
    )


@wasteful("never_read", mistakes="marker")
def texts_that_are_sent_once(world, bad):
    for number in range(12):
        messages = [user(prose(number, 5000))]
        world.ask(
            text("Fine."),
            system=[text(prose("rubric", 1500), MARK)],
            messages=marked(messages) if bad else messages,
        )


@wasteful("lifetime_too_long", mistakes="lifetime")
def quick_chats_with_a_long_lifetime(world, bad):
    for who in range(3):
        chat(
            world,
            who,
            5,
            lambda history, who=who: {
                "system": prose(who, 8000),
                "messages": marked(history, MARK_1H if bad else MARK),
            },
        )


@wasteful("system_changed", "no_breakpoint", mistakes="block marker")
def workers_with_a_clock_and_context(world, bad):
    def request(history):
        world.restart()
        clock, context = (
            text(f"It is 12:{len(history):02}."),
            text(prose(("context", history[-1]["content"][0]["text"]), 1500)),
        )
        question = user(context, *history[-1]["content"], *[clock] * ("block" not in bad))
        earlier = history[:-1]
        messages = (
            marked([*earlier, question]) if "marker" in bad else [*(earlier and marked(earlier)), question]
        )
        return {
            "system": [text(prose("brief", 1500), MARK), *[clock] * ("block" in bad)],
            "messages": messages,
        }

    for who in range(2):
        chat(world, who, 14, request)


@wasteful("parameters_changed", "tools_changed", mistakes="choice subset")
def settings_and_tools_for_each_turn(world, bad):
    def request(history):
        turn = len(history) // 2
        return {
            "system": [text(prose("brief", 1500), MARK)],
            "tools": TOOLS[turn // 2 % 3 :][:4] if "subset" in bad else TOOLS,
            "thinking": {"type": "enabled", "budget_tokens": 1024 + turn * ("choice" in bad)},
            "messages": marked(history),
        }

    for who in range(2):
        chat(world, who, 12, request)


@wasteful("tools_changed", "lookback_exceeded", mistakes="definition far")
def many_blocks_a_turn(world, bad):
    history = []
    for turn in range(8):
        ended = len(history) - 1
        history.append(user(*(prose((turn, line), 80) for line in range(24))))
        messages = marked(history)
        if "far" not in bad and turn:
            messages[:ended] = marked(messages[:ended])
        search = {**TOOLS[0], "description": f"Search. Today is day {turn * ('definition' in bad)}."}
        history.append(
            world.ask(text(prose(turn, 50)), system=[text(POLICY, MARK)], tools=[search], messages=messages)
        )


@wasteful("system_changed", mistakes="profile")
def a_profile_inside_the_system_prompt(world, bad):
    for who in range(10):
        profile = prose(("profile", who), 1200 + 10 * who)
        system = [text(f"{profile}\n{POLICY}", MARK)] if bad else [text(POLICY, MARK), text(profile, MARK)]
        chat(world, who, 2, lambda history, system=system: {"system": system, "messages": history})


def agent(world, prompt, system, **env):
    settings = options(
        tools=[], mcp_servers={}, system_prompt=system, env={"ANTHROPIC_BASE_URL": world.api.url, **env}
    )
    run_query(prompt, settings)


@wasteful("system_changed", mistakes="time")
def agents_started_afresh(world, bad):
    world.api.responder = lambda _: "Hello."
    for job in range(4):
        world.restart()
        now = f"Now: {job * 997}\n"
        agent(world, "Hi" if bad else now + "Hi", now + POLICY if bad else POLICY)


@wasteful("system_changed", "no_breakpoint", mistakes="time disabled")
def agents_that_never_cache(world, bad):
    world.api.responder = lambda _: "Hello."
    for job in range(4):
        now = f"Now: {job * 997}\n"
        prompts = ("Hi", now + POLICY) if "time" in bad else (now + "Hi", POLICY)
        agent(world, *prompts, DISABLE_PROMPT_CACHING="1" * ("disabled" in bad))
