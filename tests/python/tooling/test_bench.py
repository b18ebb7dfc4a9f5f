"""The benchmark's harness: what it checks, what it reports, and what it calls a cliff."""

import dataclasses
import functools
import json
import sys
import time

import numpy as np
import pytest
import torch

import detfuse as df
from benchmarks import __main__ as command
from benchmarks import peers
from benchmarks.bench import Bench
from benchmarks.measure.device_time import kernel_times
from benchmarks.measure.memory import peak_bytes
from benchmarks.measure.results import Result, Run
from benchmarks.measure.timing import MIN_SAMPLES, median_seconds
from benchmarks.measure.variants import USUAL, VARIANTS, cliffs
from benchmarks.peers import lineup
from benchmarks.reports.summary import print_report
from benchmarks.workloads import WORKLOADS, nms_inputs


@pytest.fixture
def small_nms(monkeypatch):
    """Changes the fields of the `nms` workload, which here has few boxes and one peer."""
    monkeypatch.setattr(lineup, "is_installed", lambda peer: False)
    threads = torch.get_num_threads()

    def change(**fields):
        monkeypatch.setitem(WORKLOADS, "nms", dataclasses.replace(WORKLOADS["nms"], **fields))

    change(inputs=functools.partial(nms_inputs, boxes=300))
    yield change
    torch.set_num_threads(threads)


def run_command(monkeypatch, folder, *arguments):
    options = ["--device", "cpu", "--seconds", "0.01", "--no-latency", "--out", str(folder)]
    monkeypatch.setattr(sys, "argv", ["bench", "nms", *options, *arguments])
    return command.main()


def test_a_run_gives_a_table_json_and_a_chart(small_nms, monkeypatch, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    assert run_command(monkeypatch, tmp_path) == 0
    (result,) = Run.load(tmp_path / "bench-cpu.json").results
    assert list(result.peer_seconds) == ["torchvision"]
    assert result.moved_bytes > 300 * 5 * 4
    assert f"{result.speed_up('torchvision'):.2f}x" in capsys.readouterr().out
    assert (tmp_path / "bench-cpu.png").read_bytes().startswith(b"\x89PNG")


def test_variants_run_where_they_apply(small_nms, monkeypatch, tmp_path):
    assert run_command(monkeypatch, tmp_path, "--variants", "tenth,float16,ten_boxes") == 0
    results = json.loads((tmp_path / "variants-cpu.json").read_text())["results"]
    assert [result["variant"] for result in results] == ["usual", "tenth", "ten_boxes"]


def test_a_wrong_result_has_no_time_and_fails_the_run(small_nms, monkeypatch, tmp_path, capsys):
    small_nms(function=df.fuse(lambda boxes, scores: df.ops.nms(boxes, scores, 0.3)))
    assert run_command(monkeypatch, tmp_path) == 1
    (result,) = Run.load(tmp_path / "bench-cpu.json").results
    assert (result.seconds, result.peer_seconds) == (None, {})
    assert "FAILED" in capsys.readouterr().out


def test_a_peer_with_another_result_is_named_and_not_timed(small_nms, monkeypatch):
    monkeypatch.setattr(lineup, "start", lambda *_: lineup.Peer(lambda: torch.arange(3)))
    result = Bench("cpu", 0.01).measure("nms", USUAL)
    assert result.seconds > 0
    assert result.peer_seconds == {}
    assert result.notes[0].startswith("torchvision is left out")


def test_variants_change_sizes_layouts_and_types():
    def inputs(variant, name):
        return VARIANTS[variant].inputs(WORKLOADS[name], "cpu", None)

    assert inputs("tenth", "softmax")[0].shape == (400, 1000)
    assert inputs("tenth", "preprocess")[0].size == pytest.approx(900 * 1600 * 3 / 10, rel=0.01)
    assert inputs("ten_boxes", "nms")[0].shape == (10, 4)
    assert [x.dtype for x in inputs("float16", "lane_gather")] == [np.float16, np.int64]
    features = torch.from_numpy(inputs("channels_last", "lane_gather")[0])
    assert features.is_contiguous(memory_format=torch.channels_last)
    np.testing.assert_array_equal(features, WORKLOADS["lane_gather"].inputs()[0])


@pytest.mark.parametrize(
    ("variant", "seconds", "copy_seconds", "peer_seconds", "expected"),
    [
        ("tenfold", 14, 10, 99, []),
        ("tenfold", 16, 10, 99, ["16.0 times the usual time"]),
        ("tenfold", 25, 20, 99, []),
        ("tenth", 0.5, 0.1, 99, []),
        ("tenth", 0.02, 0.1, 99, ["the usual size takes 50 times as long"]),
        ("ten_boxes", 0.5, 1, 0.4, ["slower than peer"]),
        ("float16", 2, 0.5, 99, ["2.0 times the usual time"]),
        ("avx2", 2, 1, 99, []),
    ],
)
def test_a_cliff_is_a_time_that_the_work_does_not_explain(
    variant, seconds, copy_seconds, peer_seconds, expected
):
    usual = Result("w", "usual", 1, copy_seconds=1)
    result = Result("w", variant, seconds, None, {"peer": peer_seconds}, {"peer": 4})
    result.copy_seconds = copy_seconds
    assert cliffs(VARIANTS[variant], result, usual) == expected


def test_a_target_over_two_peers_is_judged_by_the_faster():
    times = {"slow": 9, "fast": 3, "other": 2}
    result = Result("w", "usual", 1, peer_seconds=times, targets={"slow": 4, "fast": 4, "none": 4})
    assert (result.target_peer(), result.fastest_peer()) == ("fast", "other")


def test_a_slow_call_sits_out_once_it_has_its_samples():
    calls = []
    slow = {"slow": lambda: (calls.append(None), time.sleep(0.002))}
    median_seconds(slow, lambda: None, 0.001, warm_up=False)
    assert len(calls) == MIN_SAMPLES


def test_peak_memory_counts_what_a_call_has_already_freed():
    size = 64 << 20
    assert peak_bytes(lambda: np.ones(size, np.uint8).sum(), "cpu") == pytest.approx(size, rel=0.1)


def test_float16_results_must_agree_to_their_own_precision():
    expected = torch.linspace(-4, 4, 9, dtype=torch.float16)
    peers.assert_agrees("pooler", expected + 2**-8, expected)
    with pytest.raises(AssertionError):
        peers.assert_agrees("pooler", expected + 2**-4, expected)


def test_a_gpus_report_has_each_kernel_beside_the_peers_device_times(tmp_path, capsys):
    result = Result("softmax", USUAL.name, 9e-4, peer_seconds={"mmcv": 1e-3}, copy_seconds=1e-4)
    result.kernel_seconds = [("df_first", 10e-6), ("df_second", 30e-6)]
    result.peer_device_seconds = {"mmcv": 70e-6, "a copy": 20e-6}
    Run("cuda", "", [result]).save(tmp_path / "run.json")
    print_report(Run.load(tmp_path / "run.json"))
    text = " ".join(capsys.readouterr().out.split())
    assert "| softmax | 40.0 | mmcv 70.0; a copy 20.0 |" in text
    assert "| softmax | df_second | 30.0 |" in text
    assert "50% of" in text


def test_on_a_gpu_every_launch_has_a_time(gpu):
    twice, x = df.fuse(lambda x: x * 2), torch.ones(10, device=gpu)
    times = kernel_times(lambda: twice(twice(x)))
    assert [name for name, _ in times] == [twice.explain(x).kernels[0].name] * 2
    assert all(seconds > 0 for _, seconds in times)
