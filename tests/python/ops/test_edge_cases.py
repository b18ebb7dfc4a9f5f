"""Each kind of awkward input, in each of `detfuse.ops` where it can occur, forward and backward.

Other files compare an op with its peers on clean input. Here the same op on such input is the
oracle: a layout changes nothing, a bad row nothing but itself, a tie is like falling scores.
"""

import dataclasses
import functools
import math
import mmap
import tempfile

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import detfuse as df
from support.op_samples import IOU_KINDS, samples
from support.oracle import put, to_torch

NAN, INF = math.nan, math.inf


@dataclasses.dataclass(frozen=True)
class Edges:
    axes: dict
    """By argument, a letter for each leading axis. Axes with one letter change size together."""
    empty: str
    """Groups of letters that may be 0."""
    repeats: str = ""
    """A letter whose items are independent, and give results of their own."""
    row: str = ""
    """The letter of the items that may be unusable."""
    spoiled: tuple = ()
    """The arguments in which NaN or an infinity makes an item so. In `scores`, only NaN does."""
    drops: bool = False
    """Such an item leaves no trace in the results."""
    pairs: bool = False
    """It has a result with each item of another argument, whose gradient it so reaches."""
    scores: str = ""
    bad: tuple = ()
    """An argument, a position in it, and indices that are out of range there."""


_POOLS = {"empty": "K BK C H W", "repeats": "K", "row": "K", "spoiled": ("boxes",)}
_POOLS |= {"bad": ("boxes", (3, 0), [2, -1, NAN, 2**40])}
_POOLS_A_LIST = Edges({"input": ".CHW", "boxes": "K"}, "K C H", "", "K", ("boxes",))
_SELECTS = {"row": "N", "drops": True, "scores": "scores", "spoiled": ("boxes", "scores")}
_POINTS = {"row": "P", "spoiled": ("points",)}
_LANES = _SELECTS | {"spoiled": ("proposals", "scores")}
_HEAD = {"class_logits": "NC", "box_regression": "NC", "proposals": "N"}
_HEAD_ROWS = {"row": "N", "drops": True, "spoiled": ("proposals", "class_logits", "box_regression")}
_TABLE = Edges({"boxes1": "N", "boxes2": "M"}, "N M", "N", "N", ("boxes1",), pairs=True)
_LOSS = Edges({"boxes1": "K", "boxes2": "K"}, "K", "K", "K", ("boxes1", "boxes2"))

EDGES = {
    "box_iou": _TABLE,
    **{f"{kind}_box_iou": _TABLE for kind in IOU_KINDS},
    **{f"{kind}_box_iou_loss": _LOSS for kind in IOU_KINDS},
    "roi_align_rotated": Edges({"input": "BCHW", "boxes": "K"}, **_POOLS),
    "roi_align_rotated.list": _POOLS_A_LIST,
    "box_iou_rotated": Edges({"a": "N", "b": "M"}, "N M", "N", "N", ("a",)),
    "nms_rotated": Edges({"boxes": "N", "scores": "N"}, "N", **_SELECTS),
    "batched_nms_rotated": Edges({"boxes": "N", "scores": "N", "idxs": "N"}, "N", **_SELECTS),
    "roi_align": Edges({"input": "BCHW", "boxes": "K"}, **_POOLS),
    "roi_align.list": _POOLS_A_LIST,
    "multiscale_roi_align": Edges({"features": "BCHW", "boxes": "K"}, **_POOLS),
    "multiscale_roi_align.list": Edges({"boxes": "K"}, "K", "", "K", ("boxes",)),
    "roi_pool": Edges({"input": "BCHW", "boxes": "K"}, **_POOLS),
    "roi_pool.list": _POOLS_A_LIST,
    "ps_roi_align": Edges({"input": "BCHW", "boxes": "K"}, **_POOLS),
    "ps_roi_align.list": _POOLS_A_LIST,
    "deformable_attention": Edges(
        {"value": "B.MD", "sampling_locations": "BQM.P", "attention_weights": "BQM.P"},
        "B Q M D P", "Q", "Q", ("sampling_locations",),
        bad=("level_start_index", 1, [-1, 17, 2**40]),
    ),
    # An empty image leaves a canvas, which test_sampling.py checks.
    "letterbox": Edges({}, ""),
    "lane_anchor_features": Edges(
        {"features": "BC.W", "columns": "A"}, "B C W A", "A", "B", ("features",)
    ),
    "decode_boxes": Edges({"deltas": "K", "boxes": "K"}, "K", "K", "K", ("deltas", "boxes")),
    "clip_boxes_to_image": Edges({"boxes": "K"}, "K", "K", "K", ("boxes",)),
    "boxes_to_rois": Edges(
        {"boxes": "K", "counts": "B"}, "KB", "", "K", ("boxes",), bad=("counts", 1, [-1, 4, 2**62])
    ),
    "nms": Edges({"boxes": "N", "scores": "N"}, "N", **_SELECTS),
    "batched_nms": Edges({"boxes": "N", "scores": "N", "idxs": "N"}, "N", **_SELECTS),
    "batched_nms.batch": Edges(dict.fromkeys(["boxes", "scores", "idxs"], "BN"), "B N", "B"),
    "detect_nms": Edges({"boxes": "BN", "scores": "BNC"}, "B N C", "B", **_SELECTS),
    "generate_proposals": Edges(
        {"scores": "BANW", "bbox_deltas": "BANW", "img_size": "B", "anchors": "NWA",
         "variances": "NWA"},
        "B A N W", "B", **_SELECTS | {"spoiled": ("scores", "bbox_deltas", "anchors", "variances")},
    ),
    "filter_proposals": Edges(
        {"proposals": "BN", "objectness": "BN", "image_shapes": "B"}, "B N", "B",
        **_SELECTS | {"scores": "objectness", "spoiled": ("proposals", "objectness")},
    ),
    "postprocess_detections": Edges(
        _HEAD | {"image_shapes": "B", "counts": "B"}, "NB", **_HEAD_ROWS, bad=("counts", 0, [-1, 6])
    ),
    "postprocess_detections.list": Edges(_HEAD, "N", **_HEAD_ROWS),
    "paste_masks": Edges({"masks": "KHW", "boxes": "K"}, "K H W", "K", "K", ("masks", "boxes")),
    "lane_nms": Edges({"proposals": "N", "scores": "N"}, "N", **_LANES),
    "lane_nms.batch": Edges({"proposals": "BN", "scores": "BN"}, "B N", "B", **_LANES),
    "dynamic_voxelize": Edges({"points": "P"}, "P", "P", **_POINTS),
    "dynamic_voxelize.list": Edges({"points": "P"}, "P", **_POINTS),
    "voxelize": Edges({"points": "P"}, "P", drops=True, **_POINTS),
    "voxelize.list": Edges({"points": "P"}, "P", drops=True, **_POINTS),
    "dynamic_scatter": Edges({"feats": "P", "coors": "P"}, "P"),
    "dynamic_scatter.inverse": Edges({"feats": "P", "coors": "P"}, "P"),
    "voxel_to_point": Edges(
        {"features": "VC", "inverse": "P"}, "P C VP", "P", "V", ("features",), drops=True,
        bad=("inverse", 4, [3, -2, 2**32]),
    ),
    "pillar_features": Edges({"points": "P", "coors": "P"}, "P"),
    "pillar_scatter": Edges(
        {"features": "VC", "coors": "V"}, "V C", "C", bad=("coors", (1, 3), [3, -1, 2**31 - 1])
    ),
}  # fmt: skip

SAMPLES = samples()
SAMPLES["generate_proposals"] |= {
    key: SAMPLES["generate_proposals"][key].view(3, 2, 2, 4) for key in ("anchors", "variances")
}
# Top-ks so short that a place which is wasted shows in the results.
SAMPLES["generate_proposals"] |= {"pre_nms_top_n": 4}
SAMPLES["filter_proposals"] |= {"pre_nms_top_n": 2, "num_anchors_per_level": [3, 9]}
SAMPLES["detect_nms"] |= {"pre_top_k": 4}
SAMPLES["dynamic_scatter.inverse"] |= {"return_inverse": True}


@functools.cache
def with_gradients(name):
    """The op's results, and the gradients of half the sum of their squares."""

    @df.fuse
    def both(arguments):
        # Items that Python has taken out of a list are tensors, and so have gradients.
        arguments = {k: list(x) if isinstance(x, list) else x for k, x in arguments.items()}
        # `grad` raises for what has no gradient, unless that is detached.
        held = ["boxes"] if "roi_align" in name else arguments if "generate_" in name else []
        detached = tree_map_only(df.Tensor, df.detach, {key: arguments[key] for key in held})
        results = tree_leaves(getattr(df.ops, name.partition(".")[0])(**arguments | detached))
        outputs, inputs = (
            [x for x in tree_leaves(tree) if getattr(x, "ndim", 0) and x.is_floating_point()]
            for tree in (results, arguments)
        )
        return results, list(df.grad(outputs, inputs, outputs)) if outputs else []

    return both


def run(name, device, arguments):
    on_device = tree_map_only(np.ndarray, lambda x: df.asarray(x, device=device), arguments)
    return to_torch(with_gradients(name)(put(device, on_device)))


def changed(name, letters, change, last_only=False):
    """The sample, with `change(x, axis, argument)` for each axis that has one of `letters`."""
    arguments = dict(SAMPLES[name])
    for key, axes in EDGES[name].axes.items():
        for axis in (i for i, letter in enumerate(axes) if letter in letters):
            apply = functools.partial(change, axis=axis, key=key)
            if last_only and isinstance(items := arguments[key], list):
                arguments[key] = [*items[:-1], apply(items[-1])]
            else:
                arguments[key] = tree_map(apply, arguments[key])
    if "num_anchors_per_level" in arguments:
        anchors = arguments["objectness"].shape[1]
        arguments["num_anchors_per_level"] = [min(3, anchors), max(0, anchors - 3)]
    return arguments


def assert_same(results, expected):
    torch.testing.assert_close(results, expected, rtol=0, atol=0)


def ops_with(field):
    return pytest.mark.parametrize("name", [n for n, e in EDGES.items() if getattr(e, field)])


each_op = pytest.mark.parametrize("name", EDGES)


@pytest.fixture
def device(device, request):
    """Each kernel takes half a second on the double, so a plain run has only a few ops there."""
    if device != "cpu" and request.node.callspec.params["name"] not in ("roi_align", "detect_nms"):
        request.getfixturevalue("thorough")
    return device


def test_every_op_is_in_the_table():
    assert EDGES.keys() == SAMPLES.keys()
    ops = {name for name, value in vars(df.ops).items() if isinstance(value, df.Fused)}
    assert {name.partition(".")[0] for name in EDGES} == ops


def offset_by_one(x):
    return np.concatenate([x.ravel()[:1], x.ravel()])[1:].reshape(x.shape)


def read_only(x):
    """On pages that the processor will not let anything write."""
    with tempfile.TemporaryFile() as file:
        x.tofile(file)
        return np.asarray(np.memmap(file, x.dtype, "r", shape=x.shape))


LAYOUTS = {
    "transposed": np.asfortranarray,
    "channels_last": lambda x: np.moveaxis(np.moveaxis(x, 1 % x.ndim, -1).copy(), -1, 1 % x.ndim),
    "flipped": lambda x: np.flip(np.flip(x).copy()),
    "gapped": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape) if x.dtype.kind == "f" else x,
    "offset_by_one": offset_by_one,
    "read_only": read_only,
}  # fmt: skip


@each_op
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_changes_no_bit(name, layout, device, request):
    if layout in ("transposed", "channels_last", "broadcast"):
        request.getfixturevalue("thorough")
    relaid = tree_map_only(torch.Tensor, lambda x: LAYOUTS[layout](x.numpy()), SAMPLES[name])
    clean = tree_map_only(np.ndarray, lambda x: x.copy(order="C"), relaid)
    assert_same(run(name, device, relaid), run(name, device, clean))


def far_apart(x):
    """With 2^31 elements or more between the ends of an axis, on pages that are never touched."""
    axis = int(np.argmax(x.shape))
    no_reserve = 0x4000
    pages = mmap.mmap(-1, (2**31 + 2 * x.numel()) * x.itemsize, mmap.MAP_PRIVATE | no_reserve)
    strides = list(x.numpy().strides)
    strides[axis] = -(-(2**31) // (x.shape[axis] - 1)) * x.itemsize
    spread = np.ndarray(x.shape, x.numpy().dtype, pages, strides=strides)
    spread[...] = x.numpy()
    return spread


@each_op
def test_offsets_may_pass_32_bits(name):
    spread = tree_map_only(torch.Tensor, far_apart, SAMPLES[name])
    assert_same(run(name, "cpu", spread), run(name, "cpu", SAMPLES[name]))


@ops_with("empty")
def test_nothing_in_gives_nothing_or_padding_out_and_zero_gradients(name, device):
    whole, _ = run(name, device, SAMPLES[name])
    for letters in EDGES[name].empty.split():
        arguments = changed(name, letters, lambda x, axis, key: x.narrow(axis, 0, 0))
        results, gradients = run(name, device, arguments)
        for result, full in zip(results, whole, strict=True):
            assert result.dtype == full.dtype
            assert all(n in (0, m) for n, m in zip(result.shape, full.shape, strict=True)), letters
            padding = (0,) if result.is_floating_point() else (0, -1)
            assert all(value in padding for value in result.flatten().tolist()), letters
        assert not any(gradient.any() for gradient in gradients), letters


@each_op
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["float16", "bfloat16"])
def test_half_types_are_rounded_only_at_the_end(name, dtype, device, request):
    if device != "cpu" or dtype == torch.bfloat16 or name.startswith(IOU_KINDS):
        request.getfixturevalue("thorough")
    arguments = dict(SAMPLES[name])
    if "iou" in name or "nms" in name:
        # Their areas are past float16's largest number.
        arguments |= {
            key: x * 64
            for key, x in arguments.items()
            if key.startswith("boxes") or key in ("a", "b")
        }

    def cast(tree, to):
        return tree_map_only(torch.Tensor, lambda x: x.to(to) if x.is_floating_point() else x, tree)

    halves = cast(arguments, dtype)
    results, gradients = run(name, device, halves)
    expected, expected_gradients = run(name, device, cast(halves, torch.float32))
    for result, exact in zip(results, expected, strict=True):
        assert_same(result, exact.to(result.dtype))
    for gradient, exact in zip(gradients, expected_gradients, strict=True):
        assert gradient.dtype == dtype
        error = 4 * torch.finfo(dtype).eps * exact.abs().max().item() + torch.finfo(dtype).tiny
        torch.testing.assert_close(gradient.float(), exact, rtol=0, atol=error)


def with_a_bad_item(name, spoiled, value):
    """The sample with one more item, which has the best score and `value` in one argument."""
    edges = EDGES[name]

    def append(x, axis, key):
        item = x.narrow(axis, 0, 1).clone()
        if key == edges.scores:
            item += 9
        if key == spoiled:
            # A ROI's image index stays.
            item[..., int(edges.bad[:1] == (key,)) :] = value
        return torch.cat([x, item], axis)

    arguments = changed(name, edges.row, append, last_only=True)
    if "counts" in arguments:
        arguments["counts"] = arguments["counts"] + torch.tensor([0, 1])
    return arguments


@ops_with("spoiled")
def test_an_item_that_is_not_finite_affects_no_other(name, device):
    edges = EDGES[name]
    clean, clean_gradients = run(name, device, SAMPLES[name])
    for spoiled in edges.spoiled:
        for value in [NAN] if spoiled == edges.scores else [NAN, INF, -INF]:
            results, gradients = run(name, device, with_a_bad_item(name, spoiled, value))
            case = f"{value} in {spoiled}"
            both = [*zip(results + gradients, clean + clean_gradients, strict=True)]
            for found, expected in both[:-1] if edges.pairs else both:
                others = found[tuple(map(slice, expected.shape))]
                torch.testing.assert_close(others, expected, msg=lambda text, c=case: c + text)
            if edges.drops:
                assert [x.shape for x in results] == [x.shape for x in clean], case
                assert [*map(torch.count_nonzero, gradients)] == [
                    *map(torch.count_nonzero, clean_gradients)
                ], case


@ops_with("bad")
def test_a_bad_index_raises_and_the_next_call_works(name, device):
    key, position, values = EDGES[name].bad
    before = run(name, device, SAMPLES[name])
    for value in values:
        indices = SAMPLES[name][key].clone()
        indices[position] = value
        with pytest.raises(df.BoundsError, match=rf"^{name}: .*{key}\[{np.ravel(position)[0]}"):
            run(name, device, SAMPLES[name] | {key: indices})
        assert_same(run(name, device, SAMPLES[name]), before)


@ops_with("scores")
def test_equal_scores_go_by_rising_index(name, device):
    key = EDGES[name].scores
    equal = torch.full_like(SAMPLES[name][key], 0.75)
    falling = equal - torch.arange(equal.numel()).view_as(equal) * 1e-6
    if name == "generate_proposals":
        images, shapes, *cells = equal.shape
        falling = falling.view(images, *cells, shapes).permute(0, 3, 1, 2).contiguous()
    results, expected = (run(name, device, SAMPLES[name] | {key: x})[0] for x in (equal, falling))
    torch.testing.assert_close(results, expected, rtol=0, atol=1e-4)


@ops_with("repeats")
def test_an_axis_may_have_more_than_65535_items(name, device, request):
    if device != "cpu":
        request.getfixturevalue("thorough")
    edges = EDGES[name]
    key, axes = next(entry for entry in edges.axes.items() if edges.repeats in entry[1])
    times = 65_536 // SAMPLES[name][key].shape[axes.index(edges.repeats)] + 1

    def repeated(x, axis, key=None):
        return x.repeat([times if i == axis else 1 for i in range(x.ndim)])

    results, _ = run(name, device, changed(name, edges.repeats, repeated))
    for result, once in zip(results, run(name, device, SAMPLES[name])[0], strict=True):
        (axis,) = (i for i in range(once.ndim) if result.shape[i] != once.shape[i])
        assert torch.equal(result, repeated(once, axis))
