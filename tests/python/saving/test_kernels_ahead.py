"""A file with kernels serves a new process that has an empty cache and no NVRTC."""

import io
import os
import pickle
import platform

import numpy as np
import pytest

import detfuse as df
from benchmarks.inputs.sweeps import synthetic_sweep
from support.oracle import run_python

SERVER = """
    import os, pickle, sys

    folder, device, trust, *settings = sys.argv[1:]
    os.environ.update(setting.split("=") for setting in settings)
    os.environ.update(DETFUSE_NVRTC=f"{folder}/absent", DETFUSE_CACHE_DIR=f"{folder}/cache")
    import detfuse as df

    function = df.load(f"{folder}/saved.df", trust_kernels=trust == "True")
    answers = []
    for arrays, is_gapped in pickle.load(open(f"{folder}/calls", "rb")):
        if is_gapped:
            arrays = [x.repeat(2, -1)[..., ::2] for x in arrays]
        try:
            results = function(*(df.asarray(x, device=device) for x in arrays))
            answers.append([x.cpu().numpy() for x in results])
        except df.DeviceError as error:
            answers.append(str(error))
    pickle.dump((answers, df.stats().compilations), open(f"{folder}/answers", "wb"))
"""

GRID = (2.0, 2.0, 8.0), (-50.0, -50.0, -5.0, 50.0, 50.0, 3.0)
GAIN = np.array([[[0.5, 1, 1.5, 2]]], np.float32)


@df.fuse
def pillars(points):
    maxima, cells = df.ops.dynamic_scatter(points, df.ops.dynamic_voxelize(points, *GRID), "max")
    return (df.ops.pillar_scatter(maxima, cells, (50, 50)),)


@df.fuse
def head(deltas, logits, anchors):
    boxes = df.ops.decode_boxes(deltas * GAIN, anchors)
    return tuple(df.ops.detect_nms(boxes, df.sigmoid(logits), 0.5, 0.5, 200, 20))


@df.fuse
def shift(x, by):
    return (x + by,)


def predictions(batch, count, classes):
    rng = np.random.default_rng(count)
    corners = rng.uniform(0, 100, (count, 2)).astype(np.float32)
    deltas, logits = (rng.standard_normal((batch, count, n), np.float32) for n in (4, classes))
    return deltas / 8, logits, np.concatenate([corners, corners + 20], 1)


def ones(*sizes):
    return [np.ones(size, np.float32) for size in sizes]


def target_of(device):
    return shift.explain(*(df.asarray(x, device=device) for x in ones(2, 2))).target


def serve(folder, device, calls, *settings, trust=True):
    """What a server of saved.df answers to each call, and how often it compiles."""
    (folder / "calls").write_bytes(pickle.dumps(calls))
    run_python(SERVER, folder, device, trust, *settings)
    return pickle.loads((folder / "answers").read_bytes())


def assert_served(function, folder, device, calls):
    """The first call is the example."""
    function.save(folder / "saved.df", *calls[0][0], targets=[target_of(device)])
    answers, compilations = serve(folder, device, calls)
    assert compilations == 0
    assert not (folder / "cache").exists()
    for (arrays, _), results in zip(calls, answers, strict=True):
        assert not isinstance(results, str), results
        expected = function(*(df.asarray(x, device=device) for x in arrays))
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result, wanted.cpu().numpy(), strict=True)


def test_a_lidar_pipeline_serves_every_size_and_layout(device, tmp_path):
    points = synthetic_sweep()
    calls = [([points[:count]], False) for count in (500, 1, 0, 8000)]
    assert_served(pillars, tmp_path, device, [*calls, ([points[:300]], True)])


def test_a_detection_head_that_was_saved_for_one_image_serves_batches(device, tmp_path):
    sizes = (1, 30, 3), (3, 1, 2), (2, 0, 3), (2, 700, 5)
    calls = [(predictions(*size), False) for size in sizes]
    assert_served(head, tmp_path, device, [*calls, (predictions(2, 40, 3), True)])


def test_a_sum_of_floats_keeps_its_bits_for_few_channels():
    @df.fuse
    def pool(features, boxes):
        return df.ops.roi_align(features, boxes, 7)

    rng, file = np.random.default_rng(0), io.BytesIO()
    boxes = np.array([[0, 1.3, 2.1, 37, 29.5]], np.float32)
    pool.save(file, *ones((1, 8, 5, 5)), boxes, targets=["cpu"])
    loaded = df.load(io.BytesIO(file.getvalue()), trust_kernels=True)
    for channels in 3, 5:
        features = rng.standard_normal((1, channels, 32, 40), np.float32)
        np.testing.assert_array_equal(loaded(features, boxes), pool(features, boxes))


@pytest.mark.parametrize("trust", [False, True])
def test_kernels_are_used_only_if_they_are_trusted(device, trust, tmp_path):
    shift.save(tmp_path / "saved.df", *ones(3, 3), targets=[target_of(device)])
    (answer,), compilations = serve(tmp_path, device, [(ones(5, 5), False)], trust=trust)
    if trust or device == "cpu":
        assert (answer[0].tolist(), compilations) == ([2] * 5, 0 if trust else 1)
    else:
        assert "only with trust_kernels" in answer


def test_a_call_that_needs_nvrtc_says_why_and_leaves_others_served(cuda, tmp_path):
    shift.save(tmp_path / "saved.df", *ones(3, 3), targets=[target_of(cuda)])
    # The pipeline for the first call, which broadcasts, would accept the second too.
    calls = [(ones(3, 1), False), (ones(1, 1), False)]
    (broadcast, served), _ = serve(tmp_path, cuda, calls)
    assert "broadcast in another way" in broadcast
    assert "DETFUSE_NVRTC" in broadcast
    assert served[0].tolist() == [2]


@pytest.mark.double
@pytest.mark.parametrize(
    ("setting", "refusal"),
    [
        ("CUDOUBLE_SM=89", None),
        ("CUDOUBLE_SM=87", "they are for sm_80, sm_90, and the device is sm_87"),
        ("CUDOUBLE_SM=75", "they are for sm_80, sm_90, and the device is sm_75"),
        ("CUDOUBLE_DRIVER_VERSION=12040", "sm_90 with a driver of CUDA 13 or later"),
    ],
)
def test_a_gpu_runs_only_the_cubins_that_suit_it(cuda, setting, refusal, tmp_path):
    if "DRIVER" in setting and not df.cuda.nvrtc_version().startswith("13."):
        pytest.skip("needs cubins from NVRTC 13")
    shift.save(tmp_path / "saved.df", *ones(3, 3), targets=["sm_90", "sm_80", "sm_90"])
    (answer,), _ = serve(tmp_path, cuda, [(ones(5, 5), False)], setting)
    assert refusal in answer if refusal else answer[0].tolist() == [2] * 5


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the levels are x86-64's")
@pytest.mark.parametrize(("targets", "compiles"), [([], 1), (["x86-64"], 0)])
def test_a_cpu_passes_over_kernels_whose_instructions_it_lacks(targets, compiles, tmp_path):
    shift.save(tmp_path / "saved.df", *ones(3, 3), targets=["x86-64-v3", "x86-64-v4", *targets])
    (answer,), compilations = serve(
        tmp_path, "cpu", [(ones(50, 50), False)], "DETFUSE_CPU_ISA=sse4"
    )
    assert (answer[0].tolist(), compilations) == ([2] * 50, compiles)


def test_a_bad_target_leaves_the_old_file(tmp_path):
    path = tmp_path / "saved.df"
    path.write_text("old")
    with pytest.raises(df.ArgumentError, match=r"a target must be .* got 'cuda'"):
        shift.save(path, *ones(3, 3), targets=["cpu", "cuda"])
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["saved.df"])
