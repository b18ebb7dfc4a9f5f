"""AOTInductor packages and TorchScript modules, in the C++ program of examples/libtorch/."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.jit import _serialization as jit_files  # PyTorch 2.16 has no public name for these.
from torch.jit._trace import trace as jit_trace
from torch.utils._pytree import tree_leaves, tree_map_only

import detfuse as df
import lanes
from benchmarks.detectors import Torchvision, one_stage
from saved_graphs import tensors_of
from support.detector_checks import assert_same_results, small_detector
from support.lane_head import FusedLaneHead, LaneHead, PlainLaneHead, frame
from support.op_samples import samples
from support.oracle import assert_matches, randn

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.*is deprecated")

FREE = torch.export.Dim.DYNAMIC
SAMPLES = samples()
SIZES = ((200, 310), (260, 190))


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Built as its own instructions say, outside the checkout."""
    build, source = tmp_path_factory.mktemp("build"), Path(lanes.__file__).parent / "libtorch"
    package = output_of(sys.executable, "-m", "detfuse", "--cmake-dir").strip()
    # conda has PyTorch's libraries and headers at the top of the environment.
    found = f"-Ddetfuse_DIR={package}", f"-DCMAKE_PREFIX_PATH={sys.prefix};{torch.__path__[0]}"
    output_of("cmake", "-S", source, "-B", build, "-G", "Ninja", *found)
    output_of("cmake", "--build", build)
    libraries = output_of("ldd", build / "run_model")
    assert "libdetfuse_torch" in libraries
    assert "libpython" not in libraries and "libtorch_python" not in libraries
    return build / "run_model"


def run(program, model, *calls):
    """The results for each tuple of tensors, from one process."""
    files = [[model.with_name(f"{x}{n}") for x in ("in", "out")] for n in range(len(calls))]
    for (path, _), tensors in zip(files, calls, strict=True):
        torch.save(tuple(x.contiguous().clone() for x in tensors), path)
    command = [program, model, *tree_leaves(files)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if done.returncode != 0:
        raise RuntimeError(f"status {done.returncode}: {done.stderr}")
    return [torch.load(path) for _, path in files]


def packaged(module, example, folder, sizes=None):
    with torch.no_grad():
        exported = torch.export.export(module, example, dynamic_shapes=sizes)
    torch._inductor.aoti_compile_and_package(exported, package_path=str(folder / "model.pt2"))
    return folder / "model.pt2"


def traced(module, example, folder, sizes=None):
    jit_files.save(jit_trace(module, example), folder / "model.pt")
    return folder / "model.pt"


both_routes = pytest.mark.parametrize("save", [packaged, traced])


@pytest.mark.parametrize("kind", [Torchvision, one_stage.RetinaNet], ids=["MaskRcnn", "RetinaNet"])
def test_a_detector_that_is_exported_once_is_right_at_other_sizes(kind, program, tmp_path):
    detector = small_detector(kind, SIZES, "cpu")
    stock, (wide, tall) = detector.model.eval(), detector.images
    fused = copy.deepcopy(stock)
    df.torch.accelerate(fused)
    model = packaged(fused, ([wide],), tmp_path, ([{1: FREE, 2: FREE}],))
    # The last has maps of one row, which PyTorch assumes a free size never to be.
    images = [wide, tall, wide[:, :154, :200], wide[:, :15]]
    for image, results in zip(images, run(program, model, *([x] for x in images)), strict=True):
        with torch.no_grad():
            (expected,) = stock([image])
        assert len(expected["boxes"]) > 0
        assert_same_results([dict(zip(expected, results, strict=True))], [expected])


class Lanes(torch.nn.Module):
    def forward(self, proposals):
        return lanes.lanes(proposals, 50.0, 10)


@both_routes
def test_the_example_s_lanes_are_the_road_s_markings(save, program, tmp_path):
    example, few, many = (torch.from_numpy(lanes.simulate(count)) for count in (50, 300, 1000))
    model = save(Lanes(), (example,), tmp_path, ({0: FREE},))
    found = run(program, model, [few], [many])
    assert_matches(found, [Lanes()(few), Lanes()(many)], 0)
    bottoms = np.sort(found[1][0][:, 5].numpy())
    np.testing.assert_allclose(bottoms, lanes.MARKINGS, atol=15)


@both_routes
@pytest.mark.parametrize("head", [LaneHead, FusedLaneHead])
def test_a_lane_head_that_was_saved_for_an_empty_road_finds_lanes(save, head, program, tmp_path):
    frames = [frame(0), frame(-9), frame(1, seed=2)]
    expected = [PlainLaneHead()(x) for x in frames]
    assert [len(kept) > 0 for _, kept in expected] == [True, False, True]
    model = save(head(), (frame(-9),), tmp_path)
    assert_matches(run(program, model, *([x] for x in frames)), expected, 1e-4)


class EveryOp(torch.nn.Module):
    def forward(self, *tensors):
        remaining, results = iter(tensors), []
        calls = tree_map_only(torch.Tensor, lambda _: next(remaining), SAMPLES)
        for name, arguments in calls.items():
            extra = {"return_inverse": True} if name == "dynamic_scatter.inverse" else {}
            results += tree_leaves(getattr(df.ops, name.partition(".")[0])(**arguments, **extra))
        return tuple(results)


@both_routes
def test_every_named_op_gets_its_arguments(save, program, tmp_path):
    tensors = tuple(x.clone() for x in tensors_of(SAMPLES))
    (found,) = run(program, save(EveryOp(), tensors, tmp_path), tensors)
    assert_matches(found, EveryOp()(*tensors), 0)


class Gather(torch.nn.Module):
    def forward(self, features, inverse):
        return df.ops.voxel_to_point(features, inverse) * 2


@both_routes
def test_a_bad_index_is_an_exception_that_names_it(save, program, tmp_path):
    model = save(Gather(), (randn(3, 2), torch.tensor([0, 2])), tmp_path)
    with pytest.raises(RuntimeError, match=r"(?s)status 1: .*inverse\[1\] is 3"):
        run(program, model, [randn(3, 2), torch.tensor([0, 3])])
