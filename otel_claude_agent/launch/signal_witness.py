"""A process beside the program that tells `run` which signals were sent to them all. See `signal_relay`.

It runs as a script, with no package on its path, and starts with every signal blocked. Its input is the
program's id, and then a signal's number on each line. It answers 1 if it has just had that signal too.
"""

import contextlib
import os
import signal
import sys
import time

LATE_SECONDS = 0.05
"""How much later than `run` it may get the same signal. A service manager signals one process at a time."""
EARLY_SECONDS = 2
"""How much earlier. An older signal was not sent to `run`, as with `killall python`."""

_arrivals: list[tuple[int, float]] = []


def _take_arrival(number: int) -> bool:
    for arrival in list(_arrivals):
        if arrival[0] == number:
            _arrivals.remove(arrival)
            if time.monotonic() - arrival[1] < EARLY_SECONDS:
                return True
    return False


def _has_had(number: int) -> bool:
    if _take_arrival(number):
        return True
    time.sleep(LATE_SECONDS)
    return _take_arrival(number)


def main() -> None:
    for each in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(each, lambda number, frame: _arrivals.append((number, time.monotonic())))
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    program = sys.stdin.readline()
    for line in sys.stdin:
        print(int(_has_had(int(line))), flush=True)
    # `run` has died of SIGKILL, which it could not pass on.
    with contextlib.suppress(ValueError, OSError):
        os.kill(int(program), signal.SIGKILL)


if __name__ == "__main__":
    main()
