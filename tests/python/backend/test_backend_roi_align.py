"""torchvision's ROIAlign in tensor code, which masks a sum over [K, C, 7, 7, H, W]."""

import pytest
import torch

import detfuse as df
from benchmarks.compiled_roi_align import SETTINGS, inputs, native, tensor_code
from detfuse.torch.backend._region import Region
from support.compiled import compile_logged, left_ops


def only_region(monkeypatch, features, boxes, dynamic=False):
    """The function that the backend fuses and its arguments, without running it."""
    calls = []
    compiled, log = compile_logged(tensor_code, dynamic=dynamic)
    with monkeypatch.context() as patch:
        patch.setattr(Region, "run", lambda *call: calls.append(call) or [torch.empty(0)])
        compiled(features, boxes, *SETTINGS)
    assert left_ops(log) == []
    ((region, *arguments),) = calls
    return compiled, region.region, arguments


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_thousand_boxes_take_the_memory_of_the_input_and_the_output(monkeypatch, dynamic):
    features, boxes = inputs()
    compiled, region, arguments = only_region(monkeypatch, features, boxes, dynamic)
    for target in ("cpu", "sm_90"):
        plan = df.explain(region, *arguments, target=target)
        assert plan.scratch_bytes < 1.01 * features.nbytes
        assert "repack" in [kernel.ops[0] for kernel in plan.kernels]
        (pooling,) = (kernel.schedule for kernel in plan.kernels if "sum" in kernel.ops)
        assert pooling.startswith("transposed")
        assert pooling.endswith("loops with bounds from data: 2")

    df.reset_peak_memory()
    before = df.memory_stats().bytes_in_use
    result = compiled(features, boxes, *SETTINGS)
    peak = df.memory_stats().peak_bytes_in_use - before
    assert result.nbytes <= peak < 1.2 * (features.nbytes + result.nbytes)
    torch.testing.assert_close(result[::20], native(features, boxes[::20]), rtol=1e-4, atol=1e-4)


def test_a_single_box_is_bounded_too(monkeypatch):
    features, boxes = inputs(1, 8)
    compiled, region, arguments = only_region(monkeypatch, features, boxes)
    assert "loops with bounds from data: 2" in str(df.explain(region, *arguments))
    result = compiled(features, boxes, *SETTINGS)
    torch.testing.assert_close(result, native(features, boxes), rtol=1e-4, atol=1e-4)


def test_other_sizes_share_the_kernels_and_a_bad_image_index_raises():
    compiled, log = compile_logged(tensor_code, dynamic=True)
    compiled(*inputs(20, 16), *SETTINGS)
    before = df.stats().compilations
    features, boxes = inputs(33, 24)
    features, boxes[:, 1:] = features[..., :60, :90].clone(), boxes[:, 1:] * 0.28
    result = compiled(features, boxes, *SETTINGS)
    torch.testing.assert_close(result, native(features, boxes), rtol=1e-4, atol=1e-4)
    assert (len(log.graphs), df.stats().compilations) == (1, before)
    boxes[17, 0] = 2
    with pytest.raises(df.BoundsError, match=r"index\[17, 0, 0, 0, 0, 0\] is 2"):
        compiled(features, boxes, *SETTINGS)


def test_training_saves_nothing_of_the_size_of_the_sum():
    features, boxes = inputs(12, 2)
    features = features[..., :20, :30].clone().requires_grad_()
    boxes[:, 1:] *= 0.09
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        result = compile_logged(tensor_code)[0](features, boxes, *SETTINGS)
    assert max(x.numel() for x in saved) <= 12 * 7 * 30
    seed = torch.randn_like(result)
    got, wanted = (
        torch.autograd.grad(y, features, seed) for y in (result, native(features, boxes))
    )
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)


def test_the_region_gives_the_same_on_cuda(cuda, monkeypatch):
    # It takes detfuse's own arrays, since PyTorch cannot make tensors on the driver double.
    features, boxes = inputs(6, 8)
    _, region, arguments = only_region(monkeypatch, features, boxes)
    (result,) = df.fuse(region)(*(df.asarray(x, device=cuda) for x in arguments))
    wanted = native(features, boxes)
    torch.testing.assert_close(torch.from_numpy(result.numpy()), wanted, rtol=1e-4, atol=1e-4)
