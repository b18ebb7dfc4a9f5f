"""The report for a GPU host: its jobs, their deadlines, and its verdict."""

import os
import select
import time

import pytest

import detfuse as df
from benchmarks import gpu_report, jobs, small_runs
from benchmarks.gpu_report import Part, run_parts
from benchmarks.jobs import Job, run_jobs
from benchmarks.workloads import WORKLOADS


def shell(name, script, **environment):
    return Job(name, ["sh", "-c", script], environment)


def test_each_job_has_an_outcome_and_a_log(tmp_path):
    both = [shell("good", "echo $WORD", WORD="a b"), shell("bad", "echo broken >&2; exit 2")]
    outcomes = run_jobs(both, 1, time.monotonic() + 600, tmp_path)
    assert outcomes == {"good": jobs.PASSED, "bad": jobs.FAILED}
    assert (tmp_path / "good.log").read_text().splitlines()[1:] == ["a b"]
    assert (tmp_path / "bad.log").read_text().splitlines()[1:] == ["broken"]


def test_the_deadline_ends_a_job_and_its_children_and_starts_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "GRACE_SECONDS", 0.1)
    start, pipes = Job.start, []

    def start_and_wait_for_the_child(job, folder):
        os.mkfifo(folder / "pipe")
        process = start(job, folder)
        pipes.append((folder / "pipe").open())
        return process

    monkeypatch.setattr(Job, "start", start_and_wait_for_the_child)
    stubborn = shell("stubborn", 'trap "" INT; sleep 600 >"$PIPE" & wait', PIPE=f"{tmp_path}/pipe")
    outcomes = run_jobs([stubborn, shell("next", "true")], 1, time.monotonic() + 0.5, tmp_path)
    assert set(outcomes.values()) == {jobs.OUT_OF_TIME}
    assert not (tmp_path / "next.log").exists()
    with pipes[0]:  # It reaches its end once the child has gone.
        assert select.select(pipes, [], [], 60)[0]


@pytest.mark.parametrize(
    ("scripts", "status", "words"),
    [
        (["true"], 0, "1 of 1 passed"),
        (["true", "false"], 1, "false FAILED"),
        ([], 3, "SKIPPED: why"),
    ],
)
def test_the_status_tells_a_failure_from_a_part_that_did_not_run(tmp_path, scripts, status, words):
    first = Part("first", 0.5, [shell("first", "true")])
    second = Part("second", 0.5, [shell(script, script) for script in scripts], "why")
    rows, found = run_parts([first, second], 600, 2, tmp_path)
    assert found == status
    assert words in rows[1][2]


def test_initcheck_never_sees_poisoned_memory(tmp_path):
    found = gpu_report.sanitizer_jobs("compute-sanitizer", [tmp_path / "test_detection"])
    (initcheck,) = (job for job in found if "initcheck" in job.command)
    assert initcheck.environment == {}
    assert len(found) == 7


def test_the_sanitizer_s_program_calls_every_workload(device, request):
    if device != "cpu":
        request.getfixturevalue("thorough")
    limit, calls = df.memory_stats(device).cache_limit, df.stats().calls
    try:
        small_runs.main(device)
    finally:
        df.set_cache_limit(limit, device)
    assert df.stats().calls - calls == len(WORKLOADS)
