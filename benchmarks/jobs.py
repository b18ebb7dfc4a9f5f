"""Runs commands side by side, each with a log, and stops them at a deadline."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

PASSED, FAILED, OUT_OF_TIME = "passed", "FAILED", "OUT OF TIME"
GRACE_SECONDS = 5
"""An interrupted command has this long to print what it has found, and is then killed."""


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    command: Sequence[str | Path]
    environment: dict[str, str] = dataclasses.field(default_factory=dict)

    def start(self, folder: Path) -> subprocess.Popen[bytes]:
        words = [f"{name}={shlex.quote(value)}" for name, value in self.environment.items()]
        with (folder / f"{self.name}.log").open("w") as log:
            print("$", *words, shlex.join(map(str, self.command)), file=log, flush=True)
            return subprocess.Popen(
                self.command,
                env=os.environ | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )


def _signal(process: subprocess.Popen[bytes], number: int) -> None:
    """To the command and all that it has started."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def _stop(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        _signal(process, signal.SIGINT)
    deadline = time.monotonic() + GRACE_SECONDS
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(deadline - time.monotonic(), 0))
        _signal(process, signal.SIGKILL)


def run_jobs(jobs: Sequence[Job], at_once: int, deadline: float, folder: Path) -> dict[str, str]:
    """Each job's outcome, at most GRACE_SECONDS after `deadline`, a time of `time.monotonic`."""
    outcomes = {job.name: OUT_OF_TIME for job in jobs}
    waiting = list(jobs)
    running: dict[str, subprocess.Popen[bytes]] = {}
    try:
        while (waiting or running) and time.monotonic() < deadline:
            while waiting and len(running) < at_once:
                job = waiting.pop(0)
                running[job.name] = job.start(folder)
            time.sleep(0.05)
            for name in [name for name, process in running.items() if process.poll() is not None]:
                outcomes[name] = FAILED if running.pop(name).returncode else PASSED
    finally:
        _stop(list(running.values()))
    return outcomes
