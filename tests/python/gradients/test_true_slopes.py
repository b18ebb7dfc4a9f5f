"""Every op of `df.ops` in float64, against differences over a step that float32 cannot see.

So a gradient that is missing fails, and so does an input or a setting that is narrowed.
"""

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

import detfuse as df
from support.op_samples import samples
from support.oracle import randn

STEP = 1e-9
SAMPLES = {name: arguments for name, arguments in samples().items() if "." not in name}
# As in the peers, and as their docstrings say.
NO_GRADIENT = {
    "roi_align": {"boxes"},
    "multiscale_roi_align": {"boxes"},
    "ps_roi_align": {"boxes"},
    "roi_align_rotated": {"boxes"},
    "generate_proposals": {"scores", "bbox_deltas", "img_size", "anchors", "variances"},
    "filter_proposals": {"objectness"},
}
# Their weight passes no gradient, by its definition.
COMPLETE = {"complete_box_iou", "complete_box_iou_loss"}


def is_real(x):
    return isinstance(x, torch.Tensor) and x.is_floating_point()


def score(name, arguments):
    """One number that depends on every float result, or 0 if there is none."""
    results = [x for x in tree_leaves(getattr(df.ops, name)(**arguments)) if is_real(x)]
    assert all(x.dtype == torch.float64 for x in results)
    return sum(((x * randn(*x.shape)).sum() for x in results), torch.zeros(()))


def moved(value, step):
    """`value`, with each of its reals a little larger, in a direction of its own."""
    leaves, tree = tree_flatten(value)
    for i, x in enumerate(leaves):
        if is_real(x):
            leaves[i] = x + step * randn(*x.shape, seed=i + 7).abs().double()
        elif isinstance(x, float):
            leaves[i] = x + step
    return tree_unflatten(leaves, tree)


def difference(name, arguments, key, step):
    after = score(name, arguments | {key: moved(arguments[key], step)})
    return float(after - score(name, arguments)) / step


def in_float64(name):
    """With noise, which parts edges that coincide."""

    def widened(x):
        return x + 1e-3 * torch.rand(x.shape, generator=noise).double() if is_real(x) else x

    noise = torch.Generator().manual_seed(0)
    return tree_map_only(torch.Tensor, widened, SAMPLES[name])


@pytest.mark.parametrize("name", SAMPLES)
def test_no_input_or_setting_is_narrowed(name):
    arguments = in_float64(name)
    for key in arguments.keys() - {"scales"}:  # Those must be powers of two.
        fine, coarse = (difference(name, arguments, key, step) for step in (STEP, 1e-6))
        assert fine == pytest.approx(coarse, rel=1e-3, abs=1e-3), key


@pytest.mark.parametrize("name", sorted(SAMPLES.keys() - COMPLETE))
def test_no_gradient_is_missing(name):
    arguments = in_float64(name)
    for key in arguments.keys() - NO_GRADIENT.get(name, set()):
        if not any(map(is_real, tree_leaves(arguments[key]))):
            continue
        step = torch.zeros((), dtype=torch.float64, requires_grad=True)
        total = score(name, arguments | {key: moved(arguments[key], step)})
        slope = float(torch.autograd.grad(total, step)[0]) if total.requires_grad else 0
        assert slope == pytest.approx(difference(name, arguments, key, STEP), 1e-3, 1e-3), key


def test_float64_thresholds_keep_their_digits():
    boxes = torch.tensor([[0, 0, 10, 1], [0, 0, 3, 1]], dtype=torch.float64)
    turned = torch.tensor([[5, 0, 10, 1, 0], [1.5, 0, 3, 1, 0]], dtype=torch.float64)
    scores = torch.tensor([0.7, 0.7 + 1e-12], dtype=torch.float64)
    for slack, kept in ((1e-12, [1, 0]), (-1e-12, [1])):
        assert df.ops.nms(boxes, scores, 0.3 + slack).tolist() == kept
        assert df.ops.nms_rotated(turned, scores, 0.3 + slack).tolist() == kept
        found = df.ops.detect_nms(boxes[None], scores[None, :, None], 0.7 - slack, 0.5, 2, 2)
        assert found.counts.tolist() == [2 if slack > 0 else 0]
