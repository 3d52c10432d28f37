from pathlib import Path

import pytest

from tests.support.sdk_calls import needs_current_sdk


@needs_current_sdk
@pytest.mark.parametrize("flags", [(), ("--trace",)])
def test_a_short_soak_gives_one_span_for_each_call_and_keeps_none(shell, flags):
    checkout = {"PYTHONPATH": str(Path(__file__).parents[2])}
    result = shell.run("python", "-m", "benchmarks.soak", "--calls", "2500", *flags, env=checkout)
    assert (result.returncode, "| 2,500 | 2,500 |" in result.stdout) == (0, True), result.stdout
    assert result.stderr.count("LLM request") == (2500 if flags else 0)
