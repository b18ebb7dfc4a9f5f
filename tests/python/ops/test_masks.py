"""Boolean masks, and the sizes that they make."""

import pytest
import torch
import torchvision

import detfuse as df
from benchmarks.workloads import assign_inputs
from support.gradient_oracle import check_gradients
from support.oracle import TORCH, assert_matches, check, peak_bytes, put, randn

X = randn(7, 600)


def selections(xp, x, threshold):
    mask = x > threshold
    return x[mask], x[:, mask[0]], x[mask[:, 0], 2:5], mask.nonzero(), x.masked_select(mask[:1])


def test_one_trace_selects_some_none_or_all(device):
    fused = df.fuse(lambda x, threshold: selections(df, x, threshold))
    for threshold in (0.5, 9.0, -9.0):
        assert_matches(fused(put(device, X), threshold), selections(TORCH, X, threshold))
    assert fused.trace_count == 1


def test_other_spellings_of_a_selection():
    def body(xp, x):
        first = [True, False, True]
        return xp.where(x > 1), xp.nonzero(x[0, 0], as_tuple=True), x[:3][first], x[x[:, 0] > 0]

    check("cpu", body, X)
    assert_matches(df.asarray(X)[X > 1], X[X > 1])


def test_a_size_from_data_is_a_size_like_any_other(device):
    def body(xp, x, y):
        mask = x > 0
        both = x[mask] * y[mask]
        count = both.shape[0]
        return xp.cat([both, y])[1:], both.sum() / count, xp.arange(count), count, 3000 // count

    check(device, body, X[0], X[1], tolerance=1e-5)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: float(len(x)),
        list,
        lambda x: int(x.shape[0]),
        lambda x: range(x.shape[0]),
        lambda x: 1 if x.shape[0] == 0 else 2,
        lambda x: 1 if x.numel() else 2,
        lambda x: min(x.size(0), 5),
        lambda x: x.sum(x.shape[0]),
    ],
    ids=["float", "iterate", "int", "range", "if", "numel", "min", "axis"],
)
def test_python_cannot_use_a_size_from_data_without_pytorch_or_a_wait(use):
    with pytest.raises(df.ArgumentError, match="a size that comes from data"):
        df.fuse(lambda x: use(x[x > 0]))(X.numpy())
    with pytest.raises(df.ArgumentError, match="a size that comes from data"):
        df.fuse(lambda x: use(x[x > 0]), padded=True)(X)


def test_a_size_from_data_can_be_printed():
    fused = df.fuse(lambda x: f"{x[x > 0].shape[0]}")
    assert fused(X) == str(int((X > 0).sum()))
    assert df.fuse(lambda x: repr(x[x > 0].shape[0]))(X.numpy()) == "<traced int>"


def test_two_masks_that_select_two_and_three_cannot_be_combined(device):
    combine = df.fuse(lambda x, y: x[x > 0] + y[y > 0])
    x, y, z = put(device, list(torch.tensor([[1.0, -1, 2], [-1, 3, 4], [5, 6, 7]])))
    with pytest.raises(df.ShapeError, match=r"add: .*\[2\].*\[3\]"):
        combine(x, z)
    assert combine(x, y).tolist() == [4, 6]


def test_a_selection_of_one_element_broadcasts(device):
    def body(xp, x, y):
        ours, theirs = x[x > 0], y[y > 0]
        return (ours + theirs) * ours - theirs

    fused = df.fuse(lambda x, y: body(df, x, y))
    for ours, theirs in [(3, 3), (1, 3), (3, 1), (1, 1), (1, 0), (0, 1), (0, 0)]:
        x, y = ours - torch.arange(4.0), (theirs - torch.arange(5.0)).flip(0) * 2
        assert_matches(fused(*put(device, (x, y))), body(torch, x, y))
    assert fused.trace_count == 1


def test_a_selection_of_one_element_stretches_to_any_other_size():
    def body(xp, x, y):
        one = x[x > 2]
        put_in = y.index_put((y > 1,), one)
        return one * y, y * one, one + xp.arange(3), one.expand(2, 5), put_in

    check("cpu", body, torch.arange(4.0), torch.arange(5.0))
    check_gradients("cpu", lambda xp, x, y: x[x > 2] * y[y > 0], torch.arange(4.0), randn(9))
    padded = df.fuse(lambda x, y: x[x > 2] * y, padded=True)(torch.arange(4.0), torch.ones(6))
    assert (padded.outputs.tolist(), padded.lengths, padded.status) == ([3] * 6, 6, 0)


def test_a_mask_of_another_shape_is_refused():
    with pytest.raises(df.ShapeError, match="599"):
        df.index(X, X[:, 1:] > 0)


def test_the_iou_of_ten_boxes_masked_out_of_242_000_takes_linear_memory(device):
    anchors = torch.from_numpy(assign_inputs()[0])
    mask = torch.arange(len(anchors)) % 24_300 == 7

    @df.fuse
    def overlaps(boxes, mask):
        return df.ops.box_iou(boxes[mask], boxes[mask])

    arguments = put(device, (anchors, mask))
    result, peak = peak_bytes(device, lambda: overlaps(*arguments))
    assert result.shape == (10, 10)
    assert_matches(result, torchvision.ops.box_iou(anchors[mask], anchors[mask]))
    assert peak <= 2 * anchors.nbytes
    assert "read early" in overlaps.explain(*arguments).lengths[0]


def test_a_small_result_does_not_hold_a_large_buffer(device):
    x = put(device, torch.arange(100_000.0))
    before = df.memory_stats(device).bytes_in_use
    result = df.fuse(lambda x: x[x < 3])(x)
    assert result.tolist() == [0, 1, 2]
    assert df.memory_stats(device).bytes_in_use - before < 10_000
