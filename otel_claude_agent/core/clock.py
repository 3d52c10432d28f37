"""The real time, also while a program's tests have frozen theirs.

freezegun replaces the clocks of `time` in every module that has imported them. A call would then seem to take
no time, and a deadline would never come.
"""

import functools
import time
from collections.abc import Callable

MILLISECOND_NS = 1_000_000

time_ns: Callable[[], int]
"""Nanoseconds since the epoch."""
monotonic: Callable[[], float]
"""Seconds on a clock that never goes back, and that all processes share. Every deadline is a time of it."""

if hasattr(time, "clock_gettime_ns"):
    # These are real even if we are first imported under a frozen clock.
    time_ns = functools.partial(time.clock_gettime_ns, time.CLOCK_REALTIME)
    monotonic = functools.partial(time.clock_gettime, time.CLOCK_MONOTONIC)
else:
    time_ns = functools.partial(time.time_ns)
    monotonic = functools.partial(time.monotonic)
