"""Runs the GPU tests, compute-sanitizer and the benchmarks in a fixed time, into one folder.

The exit status is 0 if all passed, 1 if something failed, and 3 if something did not finish.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import detfuse as df

from .jobs import FAILED, GRACE_SECONDS, PASSED, Job, run_jobs
from .measure.results import Run
from .reports.summary import print_report
from .reports.table import print_table

SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")
SANITIZED_SUITES = ("test_codegen", "test_detection", "test_autodiff")
MOST_PROCESSES = 16
"""Each holds a CUDA context, and they take turns on one GPU."""


@dataclasses.dataclass(frozen=True)
class Part:
    name: str
    share: float
    """Of the whole time. What a part leaves goes to the next."""
    jobs: Sequence[Job]
    skipped: str = ""
    """Why it has no jobs."""


def _cpp_tests(suites: Sequence[Path], processes: int) -> list[Job]:
    """Those that GTEST_FILTER selects, which ./dev sets."""
    shards = max(processes // 2, 1)
    return [
        Job(
            f"{suite.name}-{shard}",
            [suite],
            {"GTEST_TOTAL_SHARDS": str(shards), "GTEST_SHARD_INDEX": str(shard)},
        )
        for suite in suites
        for shard in range(shards)
    ]


def _python_tests(has_gpu: bool, processes: int) -> list[Job]:
    options = ["-v", "-m", "gpu and not double" if has_gpu else "not gpu and not double"]
    options += ["--numprocesses", str(processes), "--dist", "worksteal"]
    return [Job("pytest", [sys.executable, "-m", "pytest", *options])]


def sanitizer_jobs(sanitizer: str, suites: Sequence[Path]) -> list[Job]:
    """Poisoned buffers have their exact sizes, as memcheck needs, but blind initcheck."""
    jobs = []
    for tool in SANITIZER_TOOLS:
        # The runtime probes the driver, and some tests provoke its errors.
        command = [sanitizer, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        poison = {} if tool == "initcheck" else {"DETFUSE_POISON_MEMORY": "1"}
        workloads = [sys.executable, "-m", "benchmarks.small_runs", "cuda"]
        jobs.append(Job(f"{tool}-workloads", [*command, *workloads], poison))
        jobs += [
            Job(f"{tool}-{suite.name}", [*command, suite, "--gtest_filter=*/Cuda"])
            for suite in suites
            if poison and suite.name in SANITIZED_SUITES
        ]
    return jobs


def _parts(suites: Sequence[Path], has_gpu: bool, processes: int, folder: Path) -> list[Part]:
    toolkit = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if has_gpu and sanitizer:
        sanitize = Part("compute-sanitizer", 0.1, sanitizer_jobs(sanitizer, suites))
    else:
        reason = f"it is not on PATH or in {toolkit}" if has_gpu else "there is no GPU"
        sanitize = Part("compute-sanitizer", 0.1, [], reason)

    # Tests share the cores, so their idle threads must not spin, nor each take all the cores.
    def sharing(jobs: Sequence[Job]) -> list[Job]:
        threads = {"OMP_WAIT_POLICY": "passive", "OMP_NUM_THREADS": "2"}
        return [dataclasses.replace(job, environment=job.environment | threads) for job in jobs]

    bench = [sys.executable, "-m", "benchmarks", "--seconds", "1", "--out", str(folder)]
    models = [sys.executable, "-m", "benchmarks.models", "--seconds", "1"]
    models += [] if has_gpu else ["--small", "--no-compile"]
    calls = [sys.executable, "-m", "benchmarks.call_cost", "--seconds", "1"]
    jobs = [sys.executable, "-m", "benchmarks.plain_code", "--seconds", "0.3", "--no-inductor"]
    # Timings take turns, a part for each. torch.compile's minutes come last.
    return [
        Part("C++ tests", 0.1, sharing(_cpp_tests(suites, processes))),
        Part("Python tests", 0.2, sharing(_python_tests(has_gpu, processes))),
        sanitize,
        Part("cost of a call", 0.03, [Job("call_cost", calls)]),
        Part("models", 0.14, [Job("models", [*models, "all", "--no-compile"])]),
        Part("benchmark", 0.25, [Job("bench", bench)]),
        Part("plain PyTorch code", 0.08, [Job("plain_code", jobs)]),
        Part("beside torch.compile", 0.1, [Job("compiled", [*models, "--only", "inference"])]),
    ]


def run_parts(
    parts: Sequence[Part], seconds: float, processes: int, folder: Path
) -> tuple[list[list[str]], int]:
    """A row of the summary for each part, and the exit status."""
    rows, seen, deadline = [], set(), time.monotonic()
    for part in parts:
        start, deadline = time.monotonic(), deadline + part.share * seconds
        print(f"{part.name}: at most {deadline - start:.0f} s", flush=True)
        outcomes = run_jobs(part.jobs, processes, deadline - GRACE_SECONDS, folder)
        seen |= set(outcomes.values()) or {"skipped"}
        passed = list(outcomes.values()).count(PASSED)
        words = [f"{passed} of {len(outcomes)} passed" if outcomes else f"SKIPPED: {part.skipped}"]
        words += [f"{name} {outcome}" for name, outcome in outcomes.items() if outcome != PASSED]
        rows.append([part.name, f"{time.monotonic() - start:.0f}", "; ".join(words)])
    return rows, 1 if FAILED in seen else 0 if seen == {PASSED} else 3


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev gpu-report", description=__doc__)
    parser.add_argument("--minutes", type=float, default=9.5, help="for it all (default: 9.5)")
    parser.add_argument("--out", type=Path, help="a new folder (default: out/gpu-report-TIME)")
    parser.add_argument("--suites", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.minutes >= 1:
        parser.error(f"--minutes must be at least 1, got {options.minutes}")
    folder = (options.out or Path(time.strftime("out/gpu-report-%Y%m%d-%H%M%S"))).resolve()
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        parser.error(f"cannot make {folder}: {error}")
    suites = sorted(path for path in options.suites.resolve().glob("test_*") if path.is_file())
    suites = [suite for suite in suites if suite.name != "test_double"]
    os.chdir(Path(__file__).parent.parent)

    has_gpu = df.cuda.device_count() > 0
    heading = (
        "" if has_gpu else "There is no GPU. This runs on the CPU, and shows nothing of CUDA.\n"
    )
    print(heading, end="")
    if has_gpu and shutil.which("nvidia-smi"):
        run_jobs([Job("nvidia-smi", ["nvidia-smi", "-q"])], 1, time.monotonic() + 10, folder)
    if Path("BUNDLE").exists():
        heading += Path("BUNDLE").read_text()

    processes = min(len(os.sched_getaffinity(0)), MOST_PROCESSES)
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"DETFUSE_CACHE_DIR": cache, "CUDOUBLE_DISABLE": "1"}
        parts = _parts(suites, has_gpu, processes, folder)
        rows, status = run_parts(parts, options.minutes * 60, processes, folder)

    summary = folder / "summary.md"
    with summary.open("w") as file, contextlib.redirect_stdout(file):
        print(heading, end="")
        print_table(["part", "seconds", "jobs"], rows)
        for path in folder.glob("bench-*.json"):
            print((run := Run.load(path)).machine)
            print_report(run)
        for name in ("call_cost", "models", "plain_code", "compiled"):
            log = folder / f"{name}.log"
            lines = log.read_text().splitlines() if log.exists() else []
            print(*(line for line in lines if line.startswith("|")), "", sep="\n")
    print(f"{summary.read_text()}The report, with a log of each job, is in {folder}")
    return status


if __name__ == "__main__":
    sys.exit(main())
