"""The fused steps of detectron2's R-CNN on CUDA, beside the CPU's results.

tests/peers compares the CPU's with detectron2 itself, which these tests do not need.
"""

import math

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import detfuse as df
from detfuse.torch._models.detectron2 import inputs, losses, results, rpn, selection, targets
from detfuse.torch._models.shared import box_head, proposals
from detfuse.torch._models.shared.anchors import grid_anchors
from detfuse.torch._models.shared.matching import Matching
from detfuse.torch._models.shared.padding import Layout
from detfuse.torch._models.shared.rows import Found
from detfuse.torch._models.shared.sampling import Sampling

SHAPES, OUTPUTS = [(60, 90), (64, 70)], [(100, 150), (33, 41)]
GRIDS, CLASSES, SLOTS, WEIGHTS = [(8, 12), (2, 3)], 3, 30, (10.0, 10.0, 5.0, 5.0)


def given():
    torch.manual_seed(0)
    boxes = torch.tensor([[4.0, 6, 30, 28], [20, 10, 66, 55], [40, 30, 58, 50]])
    return {
        "images": [torch.randint(256, (3, *shape), dtype=torch.uint8) for shape in SHAPES],
        "mean": torch.rand(3, 1, 1) + 1,
        "sizes": torch.tensor([(*a, *b) for a, b in zip(SHAPES, OUTPUTS, strict=True)]),
        "own_sizes": torch.tensor(SHAPES),
        "cells": [torch.tensor([[-1.0, -1, 1, 1], [-2, -1, 2, 1]]) * side for side in (9, 20)],
        "boxes": [boxes, boxes[1:]],
        "classes": [torch.tensor([0, 2, 1]), torch.tensor([1, 0])],
        "masks": [torch.rand(n, *shape) > 0.5 for n, shape in zip((3, 2), SHAPES, strict=True)],
        "keys": [torch.randint(2**30, (2, n), dtype=torch.int32) for n in (204, SLOTS + 3)],
        "heads": {
            "logits": [torch.randn(2, 2, *grid) for grid in GRIDS],
            "deltas": [torch.randn(2, 8, *grid) / 4 for grid in GRIDS],
            "scores": torch.randn(2 * SLOTS, CLASSES + 1),
            "moves": torch.randn(2 * SLOTS, 4 * CLASSES),
            "planes": torch.randn(2 * 10, CLASSES, 6, 6),
        },
    }


def propose(x):
    anchors = grid_anchors(x["cells"], GRIDS, [(8, 8), (32, 32)], 0.5)
    how = selection.Filter(20, SLOTS, 0.5, 3.0, (1.0,) * 4, math.log(1000 / 16))
    heads = x["heads"]["logits"], x["heads"]["deltas"]
    with torch.no_grad():
        return anchors, selection.propose(*heads, anchors, x["sizes"], how, True)


def inference(x):
    pixels = inputs._normalised(x["images"], x["sizes"], (64, 96), x["mean"], x["mean"])
    first, heads = propose(x)[1], x["heads"]
    how = box_head.Selection(0.3, 0.5, 10, WEIGHTS, -math.inf)
    rest = Layout.padded(first.rows), first.rows.boxes, x["sizes"], False, how
    rows, scores, classes = selection.detect(heads["scores"], heads["moves"], *rest)
    masks = selection.mask_chances(heads["planes"], Layout.padded(rows), classes, False)
    fields = {"pred_boxes": rows.boxes, "scores": scores, "pred_masks": masks}
    return pixels, first, selection.fit(Found(fields, rows.counts), x["sizes"])


def training(x, kind):
    (anchors, first), heads = propose(x), x["heads"]
    objects, _ = targets._objects_of(x["boxes"], x["classes"], 3, CLASSES)
    allowed = rpn._are_inside(anchors, x["own_sizes"], 8.0)
    rule = Matching(0.3, 0.7, True), Sampling(32, 16), None, allowed
    chosen = proposals.sample_anchors(anchors, objects, x["keys"][0], *rule)
    how = losses.BoxLoss(kind, 0.0, WEIGHTS, 4.0), (0.5, 2.0)
    found = losses.anchor_losses(heads["logits"], heads["deltas"], anchors, chosen, *how)
    rule = Matching(0.4, 0.4), Sampling(SLOTS, 10), None
    sample = box_head.sample_proposals(first.rows, objects, x["keys"][1], *rule)
    layout = Layout.padded(sample.rows)
    found += losses.box_losses(heads["scores"], heads["moves"], layout, sample, False, *how)
    layout = Layout.padded(sample.positives)
    wanted = losses.cropped_masks(x["masks"], sample.positives.boxes, sample.objects, layout, 6)
    return found + losses.mask_losses(heads["planes"], layout, sample.labels, wanted, False, 1.0)


def assert_close(found, expected):
    for ours, theirs in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        host = ours.cpu() if isinstance(ours, torch.Tensor) else torch.from_numpy(ours.numpy())
        torch.testing.assert_close(host, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("thorough")
@pytest.mark.parametrize("step", [inference, lambda x: training(x, "giou")], ids=["find", "train"])
def test_cuda_s_kernels_give_the_same(cuda, step):
    arrays = tree_map_only(torch.Tensor, lambda x: df.asarray(x.numpy(), device=cuda), given())
    assert_close(step(arrays), step(given()))


def test_a_gpu_finds_and_pastes_the_same(gpu):
    def pasted(x):
        *rest, (fields, counts) = inference(x)
        padded = fields["pred_masks"], fields["pred_boxes"], counts
        return (rest, fields), results._PASTE(*padded, counts.tolist(), OUTPUTS)

    on_gpu = tree_map_only(torch.Tensor, lambda x: inputs.moved(x, torch.device(gpu)), given())
    (found, masks), (expected, wanted) = pasted(on_gpu), pasted(given())
    assert_close(found, expected)
    for ours, theirs in zip(masks, wanted, strict=True):
        assert theirs.any() and (ours.cpu() != theirs).sum() <= 2


@pytest.mark.parametrize("kind", ["smooth_l1", "ciou"])
def test_a_gpu_gives_the_same_losses_and_gradients(gpu, kind):
    def step(device):
        x = tree_map_only(torch.Tensor, lambda x: x.to(device), given())
        leaves = [leaf.requires_grad_() for leaf in tree_leaves(x["heads"])]
        found = training(x, kind)
        return found, torch.autograd.grad(sum(y for y in found if y.requires_grad), leaves)

    assert_close(step(gpu), step("cpu"))
