"""int8, int16 and uint16. PyTorch has few ops for uint16, so NumPy stands in for it there."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import detfuse as df
from support.oracle import check, randint

SMALL = ["int8", "int16", "uint16"]
INTEGERS = ["bool", "uint8", *SMALL, "int32", "int64"]


def spanning(name, *shape, seed=0):
    """Values from the type's whole range, with both of its ends."""
    limits = np.iinfo(name)
    values = np.random.default_rng(seed).integers(limits.min, limits.max, shape, name)
    values.flat[:2] = limits.min, limits.max
    return values


def run(device, body, *arrays):
    results = df.fuse(body)(*(df.asarray(array, device=device) for array in arrays))
    return [result.numpy() for result in results]


def assert_equal(results, expected):
    for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        np.testing.assert_array_equal(result, wanted, f"result {position}", strict=True)


def test_promotion_is_pytorch_s_and_numpy_s():
    def body(arrays):
        for a, b in itertools.product(INTEGERS, repeat=2):
            promoted = (arrays[a] | arrays[b]).dtype
            assert promoted == np.promote_types(a, b), (a, b)
            if "uint16" not in (a, b):
                assert promoted == torch.promote_types(getattr(torch, a), getattr(torch, b))
        for name in SMALL:
            x = arrays[name]
            assert [(x + 1).dtype, (x / 2).dtype, (x * x.half()).dtype, x.sum().dtype] == [
                name, df.float32, df.float16, df.int64,
            ]  # fmt: skip
        return arrays["uint8"] + arrays["int8"]

    arrays = {name: np.array([-1, 100]).astype(name) for name in INTEGERS}
    assert_equal([df.fuse(body)(arrays)], [np.int16([254, 200])])


@pytest.mark.parametrize("name", SMALL)
def test_each_crosses_without_a_copy(name):
    x = spanning(name, 2, 3)
    array = df.asarray(torch.from_numpy(x))
    assert array.dtype is getattr(df, name)
    for view in (array.numpy(), np.from_dlpack(array), torch.from_dlpack(array).numpy()):
        assert np.shares_memory(view, x)
        assert_equal([view], [x])


@pytest.mark.parametrize("name", SMALL)
def test_arithmetic_and_casts_wrap_as_numpy_s_do(device, name):
    def body(x, y, cast=df.to):
        return [
            x + y, x * y, x - y, -x, ~x, abs(x), x // (y | 1), x % (y | 1), x >> 3, x < y,
            *(cast(x, to) for to in (*INTEGERS, "float32")),
        ]  # fmt: skip

    # An odd start makes whole words of the loads straddle elements of both signs.
    x, y = spanning(name, 1001), spanning(name, 1001, seed=1)[::-1].copy()
    results = run(device, lambda x, y: body(x[1:], y[1:]), x, y)
    assert_equal(results, body(x[1:], y[1:], np.ndarray.astype))


def test_a_run_of_negative_bytes_is_read_from_any_address(device):
    x = spanning("int8", 4099)
    assert_equal(run(device, lambda x: [x[3:] + 1], x), [x[3:] + 1])


def test_floats_saturate(device):
    x = np.float32([np.nan, -1e9, -129, -1.9, 127.9, 40000, np.inf])
    expected = [
        np.nan_to_num(x).clip(np.iinfo(name).min, np.iinfo(name).max).astype(name) for name in SMALL
    ]
    assert_equal(run(device, lambda x: [x.to(name) for name in SMALL], x), expected)


@pytest.mark.parametrize("name", SMALL)
def test_reductions_sorts_scans_and_scatters(device, name, request):
    if device != "cpu" and name != "uint16":
        request.getfixturevalue("thorough")

    def body(xp, x, at, own):
        return [
            x.sum(), x.amax(), x.amin(), x.argmax(), x.cumsum(0),
            *xp.sort(x, descending=True, stable=True),
            own(x[:9].scatter_add(0, at, x)), x[:9].scatter_reduce(0, at, x, "amin"),
        ]  # fmt: skip

    x, at = spanning(name, 400), randint(0, 9, 400)
    results = run(device, lambda x, at: body(df, x, at, lambda y: y), x, at)
    wide = torch.from_numpy(x.astype(np.int32))
    expected = body(torch, wide, at, lambda y: y.to(getattr(torch, name)))
    expected = [y.numpy().astype(name) if y.dtype == torch.int32 else y.numpy() for y in expected]
    assert_equal(results, expected)


def test_a_number_that_does_not_fit_is_treated_as_pytorch_treats_it():
    x = torch.tensor([-128, 0, 127], dtype=torch.int8)
    check("cpu", lambda xp, x: (x + 200, x * -3, x.clamp(-5, 100), x**2, x.short() << 9), x)
    with pytest.raises(df.ArgumentError, match="200, which does not fit in int8"):
        df.fuse(lambda x: df.pad(x, (1, 1), value=200))(x)


@pytest.mark.parametrize("name", ["int16", "uint16"])
def test_a_depth_image_is_resized_in_its_own_type(device, name):
    depth = spanning(name, 9, 12, 1)

    def body(depth):
        planes = depth.permute(2, 0, 1)[None]
        boxed = df.ops.letterbox([depth], (18, 28), color=(30000,))[0]
        return df.interpolate(planes, (18, 24), mode="bilinear"), boxed

    resized, boxed = run(device, body, depth)
    planes = torch.from_numpy(depth.astype(np.float64)).permute(2, 0, 1)[None]
    expected = F.interpolate(planes, (18, 24), mode="bilinear")[0, 0].numpy()
    assert resized.dtype == boxed.dtype == name
    np.testing.assert_allclose(resized[0, 0], expected, atol=0.51)
    np.testing.assert_allclose(boxed[0, :, 2:-2, 0], expected, atol=0.51)
    assert (boxed[0, :, :2] == 30000).all()
