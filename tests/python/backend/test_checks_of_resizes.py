"""No way to resize leaves a run-time check, which would make a GPU call wait."""

import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import FeaturePyramidNetwork

import detfuse as df
from support.compiled import assert_agree, compile_logged, reals, regions

MODES = [
    *((mode, rank, {}) for mode in ("nearest", "nearest-exact") for rank in (1, 2, 3)),
    *(
        (mode, rank, {"align_corners": aligned})
        for mode, rank in (("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3))
        for aligned in (False, True)
    ),
    *((mode, 2, {"antialias": True}) for mode in ("bilinear", "bicubic")),
]


def assert_unchecked(function, *arguments, dynamic):
    compiled, log = compile_logged(function, "sm_90", dynamic=dynamic)
    assert_agree(compiled, function, *arguments)
    assert {graph.kind for graph in log.graphs if graph.regions} == {"forward", "backward"}
    assert [(r.fallback, r.plan.checks) for r in regions(log)] == [(None, [])] * len(regions(log))


@pytest.mark.parametrize(("mode", "rank", "options"), MODES)
def test_a_fused_resize_and_its_gradient_have_no_check(mode, rank, options):
    def both_ways(x, like):
        sized = F.interpolate(x, like.shape[2:], mode=mode, **options)
        scaled = F.interpolate(x, scale_factor=1.5, mode=mode, **options)
        return sized, scaled, df.grad(sized.sum() + scaled.sum(), x)

    x, like = reals(2, 4, *[5] * rank), reals(2, 4, *[9] * rank)
    assert df.explain(both_ways, x, like, target="sm_90").checks == []


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_feature_pyramid_has_no_check(dynamic):
    pyramid = FeaturePyramidNetwork([2, 3], 4)
    maps = reals(2, 2, 9, 14, grad=True), reals(2, 3, 5, 7, grad=True)
    assert_unchecked(lambda a, b: list(pyramid({"a": a, "b": b}).values()), *maps, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_upsampling_that_pytorch_breaks_into_indexing_has_no_check(dynamic):
    def top_down(fine, coarse):
        return fine + torch.ops.aten.upsample_nearest2d.vec(coarse, fine.shape[2:], None)

    assert_unchecked(top_down, reals(2, 4, 9, 14), reals(2, 4, 5, 7, grad=True), dynamic=dynamic)


def test_an_index_that_pytorch_takes_to_be_in_range_is_clamped():
    compiled, _ = compile_logged(lambda x, i: torch.ops.aten._unsafe_index(x, [i]) * 2)
    x = torch.arange(5.0)
    assert compiled(x, torch.tensor([-1, 2, 2**40, -9])).tolist() == [8, 4, 8, 0]


def test_a_compiled_feature_pyramid_is_captured(gpu):
    pyramid = FeaturePyramidNetwork([2, 3], 4).to(gpu)
    compiled, _ = compile_logged(pyramid)
    maps = {"a": reals(2, 2, 9, 14).to(gpu), "b": reals(2, 3, 5, 7).to(gpu)}
    with torch.no_grad():
        compiled(maps)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            results = compiled(maps)
        maps["b"].normal_()
        graph.replay()
        torch.testing.assert_close(dict(results), dict(pyramid(maps)), rtol=1e-2, atol=1e-2)
