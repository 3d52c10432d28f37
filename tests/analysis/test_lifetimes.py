"""Which lifetime of the cache is cheaper, from the pauses in a transcript."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.transcripts import Transcript


def session(pauses, *, hour, growth=400):
    """As the API bills it: a call reads the history if it comes within the lifetime."""
    transcript, size = Transcript(), 50_000
    transcript.ask()
    transcript.answer(0, size, hour=hour)
    for pause in pauses:
        transcript.second += pause - 2
        transcript.ask("x" * 3 * growth)
        read = size if pause < (3600 if hour else 300) else 0
        size += growth
        transcript.answer(read, size - read, fresh=0, output=20, hour=hour)
    return transcript


@settings(max_examples=25)
@given(pauses=st.lists(st.sampled_from((5, 299, 300, 1200, 3599, 3600, 90_000)), max_size=8))
def test_either_transcript_predicts_the_bill_of_the_other(pauses, report, file):
    short, long = (report(session(pauses, hour=hour).write(file)) for hour in (False, True))
    bills = [each["summary"]["costUsd"] for each in (short, long)]
    for each in (short, long):
        costs = each["cache"]["lifetimes"]
        assert [costs["fiveMinutesUsd"], costs["oneHourUsd"]] == pytest.approx(bills)
        assert costs["pauses"] == sum(300 <= pause < 3600 for pause in pauses)


@pytest.mark.parametrize(
    ("pause", "hour", "cheaper", "advice"),
    [
        (900, False, "1-hour", "with ENABLE_PROMPT_CACHING_1H=1."),
        (20, True, "5-minute", "unset ENABLE_PROMPT_CACHING_1H."),
    ],
)
def test_the_dearer_lifetime_gets_a_fix(pause, hour, cheaper, advice, report, cli, file):
    fixed = report(session([pause] * 4, hour=not hour).write(file))
    assert fixed["fixes"] == []
    (fix,) = report(session([pause] * 4, hour=hour).write(file))["fixes"]
    assert fix["advice"].endswith(advice)
    assert fix["billAfterUsd"] == pytest.approx(fixed["summary"]["costUsd"])
    assert f"The {cheaper} lifetime is cheaper for these sessions" in cli("report", file, columns=200).out


def test_an_expired_entry_gets_no_advice_against_the_pauses(cli, file):
    shown = cli("report", session([10, 90_000, 10], hour=False).write(file), columns=200).out
    assert "The 5-minute lifetime is cheaper" in shown
    assert "the entry had expired" in shown
    assert '"ttl"' not in shown


def test_an_hour_would_not_have_kept_what_a_compaction_replaced(report, file):
    transcript = session([10], hour=False, growth=100_000)
    transcript.row("system", subtype="compact_boundary")
    transcript.second += 900
    transcript.ask("x" * 60_000, isCompactSummary=True)
    transcript.answer(0, 70_000)
    costs = report(transcript.write(file))["cache"]["lifetimes"]
    read_again = 50_000 * (6 - 0.3) / 1e6
    assert costs["oneHourUsd"] - costs["billedUsd"] == pytest.approx(
        220_000 * 2.25e-6 - read_again, abs=0.001
    )
