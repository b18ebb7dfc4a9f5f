import numpy as np
import pytest
import torch

import detfuse as df
from support.oracle import put, randn

X, BOXES = randn(1, 3, 8, 8), torch.zeros(12, 5)


def assign_item(x):
    x[0] = 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: df.ops.box_iou(BOXES, BOXES), df.ShapeError, r"box_iou: .*4\], got \[12, 5\]"),
        (lambda: df.ops.roi_align(X[0], BOXES, 7), df.ShapeError, r"roi_align: .*\[3, 8, 8\]"),
        (lambda: df.ops.roi_align(X, BOXES[:, :4], 7), df.ShapeError, r"roi_align: .*\[12, 4\]"),
        (lambda: df.ops.roi_align(X, [BOXES], 7), df.ShapeError, r"roi_align: .*5"),
        (lambda: df.ops.roi_align(X.long(), BOXES, 7), df.DTypeError, "roi_align: .*int64"),
        (lambda: df.ops.roi_align(X, [], 7), df.ArgumentError, "roi_align: .*empty"),
        (lambda: df.ops.decode_boxes(X, X, (1, 1)), df.ArgumentError, "4 weights, got 2"),
        (lambda: df.ops.dynamic_voxelize(BOXES, np.ones(3), [0] * 6), TypeError, "size .*tolist"),
        (lambda: df.scatter(X, 0, X.long()), TypeError, "scatter: .*src or value"),
        (lambda: df.add(randn(3), randn(2, 4)), df.ShapeError, r"add: .*\[3\].*\[2, 4\]"),
        (lambda: df.reshape(X, (5, -1)), df.ShapeError, r"reshape: .*\[1, 3, 8, 8\]"),
        (lambda: df.sum(X, 4), df.ShapeError, "sum: .*4"),
        (lambda: df.pad(X, (8, 0), "reflect"), df.ShapeError, "pad: .*8"),
        (lambda: df.bitwise_and(X, X), df.DTypeError, "bitwise_and: .*float32"),
        (lambda: df.interpolate(X, 4, mode="cubic"), df.ArgumentError, "interpolate: .*cubic"),
        (lambda: df.sum(X, "rows"), TypeError, "sum: expected an integer, got str"),
        (lambda: df.sum(X, 1.0), TypeError, "sum: expected an integer, got a float64 number"),
        (lambda: df.exp([1.0]), TypeError, "exp: expected a tensor or a number, got list"),
        (lambda: df.add(X, 2**64), df.ArgumentError, "64 bits"),
        (lambda: df.to(X, torch.uint32), df.DTypeError, "uint32 is not supported"),
        (lambda: df.asarray(X, device="gpu"), df.ArgumentError, "'gpu'"),
        (lambda: df.explain(df.exp, X, target="h100"), df.ArgumentError, "h100"),
        (lambda: df.fuse(assign_item)(X), df.ArgumentError, "writes to its argument x"),
        (lambda: df.asarray(X).clamp_(0), AttributeError, "use clamp"),
        (lambda: df.zeros(2**40, 2**10), df.OutOfMemoryError, "out of memory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_the_op_and_what_was_given(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_errors_derive_from_python_s_own():
    assert issubclass(df.BoundsError, IndexError)
    assert issubclass(df.ShapeError, ValueError)
    assert issubclass(df.OutOfMemoryError, MemoryError)


def test_a_shape_that_is_wrong_only_in_a_later_call_is_still_caught():
    df.ops.box_iou(BOXES[:, :4], BOXES[:, :4])
    with pytest.raises(df.ShapeError, match=r"got \[12, 3\]"):
        df.ops.box_iou(BOXES[:, :4], BOXES[:, :3])


@pytest.mark.parametrize("boxes", [BOXES, [BOXES[:, :4]]], ids=["tensor", "list"])
def test_mixed_devices_are_refused(cuda, boxes):
    with pytest.raises(df.ArgumentError, match="roi_align") as error:
        df.ops.roi_align(put(cuda, X), boxes, 7)
    assert all(word in str(error.value) for word in ("input", "cuda:0", "boxes", "cpu"))


def test_a_fused_function_cannot_make_a_tensor_on_another_device():
    with pytest.raises(df.ArgumentError, match=r"runs on cpu.*cuda:0"):
        df.fuse(lambda x: x + df.ones(1, device="cuda"))(X)


def test_an_op_takes_no_object_for_an_array():
    class Settings:
        pass

    for op in (df.exp, df.asarray):
        with pytest.raises(TypeError, match=r"got .*Settings"):
            op(Settings())


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(df.ArgumentError, match="nest"):
        df.fuse(lambda xs: xs)(endless)


def test_names_stay_text_in_generated_code(device):
    name = 'a"; */ \\\n#error é\n@x = %'

    def f(inputs):
        return df.compute((2,), lambda i: inputs[name][i] + 1, name=name)

    f.__name__ = name
    assert df.fuse(f)({name: df.asarray(np.zeros(2), device=device)}).tolist() == [1, 1]
