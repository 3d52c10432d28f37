import json

import pytest

from otel_claude_agent.spans import names
from tests.support.saved import SONNET, Saved, agent_run, miss


def by_name(rows, key):
    return {row["name"]: row[key] for row in rows}


def test_cost_by_model_agent_and_conversation(report, file):
    found = report(agent_run().write(file))
    assert found["summary"].items() >= {"toolCalls": 3, "totalDurationMs": 4000, "costUsd": 0.01}.items()
    assert by_name(found["models"], "costUsd") == {SONNET: 0.009, "model run_query": 0.001}
    assert by_name(found["agents"], "tokensIn") == {"(main agent)": 2000, "helper run_query": 1000}
    assert by_name(found["conversations"], "modelCalls") == {"talk run_query": 3}


def test_a_trace_may_be_spread_over_files_that_overlap(report, file, tmp_path):
    lines = agent_run().write(file).read_text().splitlines(keepends=True)
    (tmp_path / "early").write_text("".join(lines[:5]))
    (tmp_path / "late").write_text("".join(lines[3:]))
    assert report(tmp_path / "late", tmp_path / "early") == report(file)


def test_tool_errors_and_percentiles(report, file):
    saved = Saved()
    for length in range(1, 101):
        saved.tool("query", 0, length, error="failed" if length <= 7 else None)
    latency = {"p50": 50, "p95": 95, "p99": 99, "max": 100}
    assert report(saved.write(file))["tools"] == [
        {"name": "query", "calls": 100, "errors": 7, "latencyMs": latency}
    ]


@pytest.mark.parametrize("caller", ["query", "mcp__db__query"])
def test_both_sides_of_an_mcp_call_count_once(caller, report, file):
    saved = Saved()
    call = saved.tool(caller, 0, 100)
    served = saved.tool("query", 2, 98, saved.span("MCP send", 1, 99, call, kind="CLIENT"), kind="SERVER")
    function = saved.tool("query", 3, 97, served)
    saved.tool("another", 4, 96, function, kind="CLIENT")
    saved.tool("served alone", 0, 1, kind="SERVER")
    saved.tool("recursive", 1, 2, saved.tool("recursive", 0, 3))
    found = report(saved.write(file))
    assert by_name(found["tools"], "calls") == {caller: 1, "another": 1, "served alone": 1, "recursive": 2}
    assert found["summary"]["toolCalls"] == 5


def test_a_call_that_two_tracers_saw_counts_once(report, file):
    saved, response = Saved(), {names.RESPONSE_ID: "msg_1"}
    outer = saved.chat(0, 100, None, response)
    saved.chat(1, 99, outer, response)
    saved.chat(200, 300, outer, response)
    assert report(saved.write(file))["summary"]["modelCalls"] == 2


def test_savings_and_misses(report, cli, file):
    saved, million = Saved(), {"tokens": (1_000_000, 0), "model": "claude-haiku-4-5", "cost": None}
    saved.chat(0, 1, None, {names.CACHE_READ_TOKENS: 1_000_000, names.CACHE_OUTCOME: "hit"}, **million)
    written = {names.CACHE_WRITE_TOKENS: 1_000_000, names.CACHE_WRITE_1H_TOKENS: 200_000}
    saved.chat(0, 1, None, written | miss("expired", 0.03), **million)
    for offset in (40, 12):
        saved.chat(0, 1, None, miss("system_changed", 0.02, "system[0]", offset), tokens=(0, 0))
    cache = report(saved.write(file))["cache"]
    # At $1 a million, a read costs $0.10, a write $1.25, and one for an hour $2.
    expected = {"hitRate": 0.5, "savedUsd": 0.9, "writePremiumUsd": 0.4, "netSavedUsd": 0.5, "lostUsd": 0.07}
    assert cache.items() >= expected.items()
    ranked = [(each["cause"], each["calls"], each["lostUsd"], each["offset"]) for each in cache["misses"]]
    assert ranked == [("system_changed", 2, 0.04, 12), ("expired", 1, 0.03, None)]
    printed = cli("report", file).out
    assert "Saved $0.5000 net: reads saved $0.9000, writes cost $0.4000 extra." in printed
    assert "fix: Keep the system prompt fixed" in printed


def test_an_unknown_model_is_never_free(report, cli, file):
    saved = Saved()
    saved.chat(0, 1)
    saved.chat(0, 1, None, {names.CACHE_READ_TOKENS: 500} | miss("expired", None), model="mystery", cost=None)
    found = report(saved.write(file))
    assert by_name(found["models"], "costUsd") == {SONNET: 0.0045, "mystery": None}
    assert found["cache"]["savedUsd"] is found["cache"]["misses"][0]["lostUsd"] is None
    printed = cli("report", file).out
    assert "$0.0045 + 1 unpriced call" in printed
    assert "$0.0000" not in printed


def test_a_price_file_prices_every_call_again(report, file, tmp_path, monkeypatch):
    prices = tmp_path / "prices.json"
    prices.write_text(
        json.dumps({name: {"input": 10, "output": 20, "cache_read": 1} for name in (SONNET, "mystery")})
    )
    saved = Saved()
    saved.chat(0, 1)
    saved.chat(0, 1, model="mystery", cost=None)
    saved.chat(0, 1, model="priced by the run", cost=0.5)
    found = report(saved.write(file), "--prices", prices)
    assert by_name(found["models"], "costUsd") == {SONNET: 0.012, "mystery": 0.012, "priced by the run": 0.5}
    assert found["warnings"] == ["1 call could not be priced again: the saved cost stands"]
    monkeypatch.setenv("OTEL_CLAUDE_PRICES", str(prices))
    assert report(file) == found


def test_rows_past_the_top_are_added_up(cli, file):
    saved = Saved()
    for number in range(5):
        saved.chat(0, 1, model=f"model{number}", cost=float(number))
    table = cli("report", "--top=2", saved.write(file)).out.partition("\nModel ")[2]
    rows = [line.split() for line in table.splitlines()[2:5]]
    assert [(row[0], row[-1]) for row in rows] == [
        ("model4", "$4.0000"),
        ("model3", "$3.0000"),
        ("3", "$3.0000"),
    ]


def test_tables_show_markup_as_text(cli, file):
    printed = cli("report", agent_run("[red]\x1b[2J:smile:").write(file)).out
    # In two alerts, and in the tables of tools, of agents, and of cost and latency by model.
    assert printed.count(r"[red]\x1b[2J:smile:") == 6
    assert max(map(len, printed.splitlines())) <= 80
