"""Starts a program, under `otel-claude run` or not, and watches it and its delivery process."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.overhead.exporting import delivery_process
from benchmarks.overhead.subjects import scratch_variables

_CHECKOUT = str(Path(__file__).resolve().parents[2])
_SAMPLE_SECONDS = 0.02
_LONGEST_RUN_SECONDS = 600


class Running:
    def __init__(self, program: subprocess.Popen[bytes], delivery: psutil.Process | None) -> None:
        self.program, self.delivery = program, delivery
        self.peak_mb = {"program": 0.0, "delivery": 0.0}
        self._sampler = threading.Thread(target=self._sample, daemon=True)
        self._sampler.start()

    def read_number(self) -> float:
        return float(self.program.stdout.readline())

    def delivery_cpu_seconds(self) -> float:
        return sum(self.delivery.cpu_times()[:2])

    def wait(self) -> float:
        """Returns the time at which the program ended, once the delivery process has too."""
        self.program.stdin.close()
        status = self.program.wait(_LONGEST_RUN_SECONDS)
        ended = time.time()
        if status:
            raise SystemExit(f"{self.program.args} failed with status {status}.")
        self._sampler.join()
        return ended

    def _sample(self) -> None:
        left = {"program": psutil.Process(self.program.pid), "delivery": self.delivery}
        while left := {name: process for name, process in left.items() if process and _resident_mb(process)}:
            for name, process in left.items():
                self.peak_mb[name] = max(self.peak_mb[name], _resident_mb(process))
            time.sleep(_SAMPLE_SECONDS)


def _resident_mb(process: psutil.Process) -> float:
    """0 once it has ended."""
    with suppress(psutil.Error):
        return process.memory_info().rss / 1e6
    return 0


@contextmanager
def start(name: str, flags: Sequence[str] | None) -> Iterator[Running]:
    """A function of `programs`, under `run` with these flags. With None it is not traced."""
    command = [sys.executable, "-m", "benchmarks.delivery.programs", name]
    if flags is not None:
        command = [
            os.path.join(os.path.dirname(sys.executable), "otel-claude"),
            "run",
            *flags,
            "--",
            *command,
        ]
    with TemporaryDirectory() as home:
        variables = scratch_variables(home) | {"PYTHONPATH": _CHECKOUT}
        stderr = subprocess.DEVNULL if "--trace" in command else None
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        with subprocess.Popen(command, cwd=home, env=variables, **pipes) as program:
            try:
                yield Running(program, None if flags is None else delivery_process(home))
            finally:
                program.kill()
