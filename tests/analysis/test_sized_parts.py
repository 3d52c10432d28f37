"""The parts of a bill whose prompts are known only from the rows and the counters of a transcript."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.transcripts import READ, WRITE, Transcript

SETUP = ("system_and_tools", None)


def parts_of(found):
    return {(part["kind"], part["name"]): part for part in found["parts"]}


def begun(tool="Read", **fields):
    """A first call of 10,000 tokens. The question is 1,000 bytes, or 315 tokens."""
    transcript = Transcript()
    transcript.ask("x" * 1000, **fields)
    transcript.answer(0, 10_000, tool=tool)
    return transcript


def test_a_result_costs_its_write_and_every_later_read(report, file):
    transcript = begun()
    transcript.result("x" * 100_000)
    transcript.answer(10_000, 40_000)
    for turn in range(3):
        transcript.ask()
        transcript.answer(50_000 + 50 * turn, 50)
    found = report(transcript.write(file))
    setup, result = parts_of(found)[SETUP], parts_of(found)["tool_result", "Read"]
    assert (setup["tokens"], setup["calls"], result["calls"]) == (10_000 - 315, 5, 4)
    assert setup["costUsd"] == pytest.approx(setup["tokens"] * (WRITE + 4 * READ))
    assert result["costUsd"] == pytest.approx(40_000 * (WRITE + 3 * READ), rel=0.002)
    assert found["costlyBlocks"][0].items() >= {"name": "Read", "calls": 4, "step": 4}.items()


def test_an_image_is_not_sized_by_its_base64(report, file):
    image = {"type": "image", "source": {"type": "base64", "data": "A" * 500_000}}
    transcript = begun("Screenshot")
    transcript.result([image])
    transcript.ask([image, {"type": "text", "text": "x" * 10_600}])
    transcript.answer(10_000, 6400)
    parts = parts_of(report(transcript.write(file)))
    tokens = [parts[key]["tokens"] for key in (("tool_result", "Screenshot"), ("image", None))]
    assert tokens == pytest.approx([1600, 1600], rel=0.01)


@pytest.mark.parametrize(("grown", "unknown"), [(1400, 0), (1600, 1600 - 334)])
def test_growth_far_beyond_the_new_messages_is_unknown(grown, unknown, report, file):
    """The reply and the result seem to be 334 tokens. Three times that, and 500 more, is believed."""
    transcript = begun()
    transcript.result("x" * 1000)
    transcript.answer(10_000, grown)
    part = parts_of(report(transcript.write(file))).get(("unknown", None), {"tokens": 0})
    assert part["tokens"] == pytest.approx(unknown, abs=3)


def test_a_history_that_the_file_lacks_is_not_taken_for_the_system_prompt(report, file):
    parts = parts_of(report(begun(parentUuid="in another file").write(file)))
    assert (SETUP in parts, parts["unknown", None]["tokens"]) == (False, 10_000 - 315)


def test_what_a_compaction_dropped_costs_nothing_more(report, file):
    transcript = begun()
    transcript.result("x" * 100_000)
    transcript.answer(10_000, 40_000)
    transcript.row("system", subtype="compact_boundary", parentUuid=None)
    transcript.ask("x" * 6000, isCompactSummary=True)
    transcript.answer(9685, 2000)
    parts = parts_of(report(transcript.write(file)))
    assert (parts["tool_result", "Read"]["calls"], parts[SETUP]["calls"]) == (1, 3)
    assert parts["user", None]["tokens"] == 315 + 2000


def test_a_tool_called_again_and_again_is_found(report, file):
    transcript = Transcript()
    transcript.ask()
    for turn in range(5):
        transcript.answer(9000 + 100 * turn, 100, tool="Bash", arguments={"command": "make"})
        transcript.result("x" * 200)
    (loop,) = report(transcript.write(file))["repeatedCalls"]
    assert (loop["name"], loop["times"]) == ("Bash", 4)


@settings(max_examples=30)
@given(seed=st.integers(0, 2**32))
def test_the_parts_add_up_however_the_prompt_grows_and_shrinks(seed, report, file):
    generator, transcript, size = random.Random(seed), begun(), 10_000
    for _ in range(15):
        transcript.result("x" * generator.choice((0, 50, 20_000)))
        if generator.random() < 0.1:
            transcript.row("system", subtype="compact_boundary")
        size = max(size + generator.choice((0, 10, 5000, 5000, -300, -20_000)), 5)
        read = generator.choice((0, size, generator.randrange(size)))
        written = generator.randint(0, size - read)
        counts = {"fresh": size - read - written, "output": generator.randrange(900)}
        transcript.answer(read, written, **counts, hour=generator.random() < 0.5, tool=generator.choice("AB"))
    transcript.write(file)
    for narrowed in ((), ("--since", transcript.rows[12]["timestamp"])):
        found = report(file, *narrowed)
        assert sum(part["costUsd"] for part in found["parts"]) == pytest.approx(found["summary"]["costUsd"])
        assert min(min(part["costUsd"], part["tokens"]) for part in found["parts"]) >= 0
        assert max(part["calls"] for part in found["parts"]) == found["summary"]["modelCalls"]
