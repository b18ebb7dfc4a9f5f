"""The examples that save a picture, and the reading of sweeps."""

import io
import sys

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("matplotlib")

import birds_eye
import boxes
import lanes
from benchmarks.inputs.sweeps import read_sweep, synthetic_sweep

SWEEP = synthetic_sweep()[::17][:2000]
"""Its size in bytes suits rows of 4 and of 5."""


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    def run_example(module, *arguments):
        monkeypatch.setattr(sys, "argv", ["example", "--out", *map(str, (tmp_path, *arguments))])
        monkeypatch.setattr("detfuse.cuda.device_count", lambda: 0)
        module.main()
        with Image.open(tmp_path / f"{module.__name__}.png") as picture:
            assert picture.width > picture.height > 300
        return capsys.readouterr().out

    return run_example


def test_one_box_is_kept_for_each_object(run):
    assert f"{len(boxes.OBJECTS)} are kept" in run(boxes)


def test_one_lane_is_kept_for_each_marking(run):
    assert f"; {len(lanes.MARKINGS)} are kept" in run(lanes)


def test_the_canvas_is_a_histogram_of_the_points_in_range(run, tmp_path):
    x, y, z = SWEEP[:, :3].T
    edges = np.linspace(-50, 50, 401)
    expected, _, _ = np.histogram2d(y, x, [edges, edges], weights=1.0 * ((z >= -5) & (z < 3)))
    np.testing.assert_array_equal(birds_eye.birds_eye(SWEEP)[1], expected)
    SWEEP.tofile(tmp_path / "é $x.pcd.bin")
    assert f"{int(expected.sum()):,} fall in" in run(birds_eye, tmp_path / "é $x.pcd.bin")


def test_a_sweep_with_nothing_in_range_is_not_drawn(run, tmp_path):
    (SWEEP + 1000).tofile(tmp_path / "far.bin")
    with pytest.raises(SystemExit, match="nothing to draw"):
        run(birds_eye, tmp_path / "far.bin")


@pytest.mark.parametrize(
    ("points", "columns"),
    [
        (SWEEP, None),
        (SWEEP[:, :4] / (1, 1, 1, 255), None),
        (np.where(SWEEP[:, 4:] == 3, np.nan, SWEEP), None),
        (SWEEP[:, :3], 3),
        (SWEEP[:, [0, 1, 2, 3, 4, 0]], 6),
    ],
    ids=["nuScenes", "KITTI", "NaN rows", "xyz", "six columns"],
)
def test_a_sweep_is_read_with_its_own_columns(tmp_path, points, columns):
    points.astype("<f4").tofile(tmp_path / "sweep.bin")
    np.testing.assert_array_equal(read_sweep(tmp_path / "sweep.bin", columns), points.astype("f4"))


def as_text(points):
    stream = io.BytesIO()
    np.savetxt(stream, points, "%9.3f")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (SWEEP.tobytes()[:-6], "39,994 bytes"),
        (SWEEP[:, :3].tobytes(), "--columns"),
        (SWEEP.astype("<f8").tobytes(), "float32"),
        (SWEEP.astype(">f4").tobytes(), "float32"),
        (as_text(SWEEP), "float32"),
        (None, "No such file"),
    ],
    ids=["empty", "truncated", "xyz", "float64", "big-endian", "text", "missing"],
)
def test_a_file_that_is_no_such_sweep_is_refused_with_the_reason(run, tmp_path, data, message):
    if data is not None:
        (tmp_path / "sweep.bin").write_bytes(data)
    with pytest.raises(SystemExit, match=rf"sweep\.bin: .*{message}"):
        run(birds_eye, tmp_path / "sweep.bin")
