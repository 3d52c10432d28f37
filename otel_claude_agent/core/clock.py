"""The real time, also while a program's tests have frozen theirs.

freezegun replaces `time.time_ns` in every module that has imported it, so a call would seem to take no time.
"""

import functools
import time
from collections.abc import Callable

time_ns: Callable[[], int]
"""Nanoseconds since the epoch."""

if hasattr(time, "clock_gettime_ns"):
    # This one is real even if we are first imported under a frozen clock.
    time_ns = functools.partial(time.clock_gettime_ns, time.CLOCK_REALTIME)
else:
    time_ns = functools.partial(time.time_ns)
