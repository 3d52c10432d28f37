"""The rates that are kept between processes. Each test has a folder of its own for them."""

import importlib.util
import os
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from otel_claude_agent.pricing import price_list
from otel_claude_agent.pricing.releases import release_of

PROGRAM = """
import sys
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.pricing.prices import Prices
print(round(Prices().tariff_for("claude-3-opus").cost(Usage(10**6)), 6), "genai_prices" in sys.modules)
"""


@pytest.fixture
def price(shell):
    def run(**variables):
        environment = {"XDG_CACHE_HOME": str(shell.folder / "kept"), "PYTHONDONTWRITEBYTECODE": "1"}
        done = shell.run(sys.executable, "-c", PROGRAM, env=environment | variables)
        assert done.stderr == ""
        return done.stdout.strip()

    return run


def test_the_table_is_imported_once_and_again_if_the_kept_rates_are_damaged(shell, price):
    assert [price(), price()] == ["15.0 True", "15.0 False"]
    [kept] = shell.folder.glob("kept/**/*.json")
    kept.write_bytes(kept.read_bytes()[:500])
    assert [price(), price()] == ["15.0 True", "15.0 False"]


def test_an_upgrade_of_the_table_takes_effect_at_once(shell, price):
    library = Path(importlib.util.find_spec("genai_prices").origin).parent
    table = shutil.copytree(library, shell.folder / "genai_prices") / "data.py"
    assert price() == "15.0 True"
    table.write_text(table.read_text().replace("Decimal('15')", "Decimal('9')"))
    assert price() == "9.0 True"


def test_with_nowhere_to_keep_the_rates(shell, price):
    shell.write("kept", "a file, where the folder would be")
    assert price() == "15.0 True"


def test_the_rates_are_kept_in_the_home_folder_but_an_absent_one_is_not_made(shell, price, home):
    assert price(XDG_CACHE_HOME="", HOME=str(shell.folder / "absent")) == "15.0 True"
    assert list(shell.folder.iterdir()) == []
    assert price(XDG_CACHE_HOME="") == "15.0 True"
    assert len(list(home.glob(".cache/otel-claude-agent/prices-*.json"))) == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_nothing_is_left_in_the_home_folder_of_another_user(price, home):
    os.chown(home, 12345, 12345)
    assert (price(XDG_CACHE_HOME=""), list(home.iterdir())) == ("15.0 True", [])


@pytest.mark.parametrize(("year", "has_premium"), [(2025, True), (2027, False)])
def test_a_kept_price_follows_the_date(monkeypatch, year, has_premium):
    monkeypatch.setattr(price_list, "time_ns", lambda: datetime(year, 12, 1, tzinfo=UTC).timestamp() * 1e9)
    card = price_list.listed_card(release_of("claude-sonnet-4-6"), "anthropic")
    assert bool(card.long_context) is has_premium


def test_a_first_call_under_pyfakefs_is_priced(shell, api):
    pytest.importorskip("pyfakefs")
    api.responder = lambda request: "Yes."
    program = """
        import anthropic
        from pyfakefs.fake_filesystem_unittest import Patcher
        from otel_claude_agent.testing import capture_spans

        client, question = anthropic.Anthropic(), {"role": "user", "content": "Hi"}
        with capture_spans() as spans, Patcher():
            client.messages.create(model="claude-sonnet-4-6", max_tokens=9, messages=[question])
        print(spans.chats[0].attributes["claude_agent.cost.usd"] > 0)
    """
    environment = {"XDG_CACHE_HOME": str(shell.folder / "empty")}
    done = shell.run(sys.executable, shell.write("app.py", program), env=environment)
    assert done.stdout == "True\n", done.stderr
