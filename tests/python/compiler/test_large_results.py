"""What the CPU does only for large results or many lanes, against NumPy."""

import numpy as np
import pytest

import detfuse as df
from support.oracle import run_python

RNG = np.random.default_rng(0)


def banded(xp, x):
    rows, columns = xp.arange(x.shape[0])[:, None], xp.arange(x.shape[1])
    cubic = ((x * 3 + 1) * x * 5 + 2) * x * 7 + (x + 4) * (x + 5) * (x + 6) * (x + 7) * (x + 8)
    return xp.where((rows % 3 == 0) & (columns >= rows) & (columns < rows + 70), cubic, 0)


PROGRAMS = {
    "stream": lambda xp, x: x[:, 1:] + 1,
    "transposed": lambda xp, x: x.T + 1,
    "band": banded,
}


@pytest.mark.parametrize("dtype", ["float32", "uint8", "float64"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_results_that_pass_the_cache_are_whole_at_any_alignment(name, dtype):
    program = df.fuse(lambda x: PROGRAMS[name](df, x))
    for width in (2048, 2049, 2061):
        x = RNG.integers(0, 4, (4500 // np.dtype(dtype).itemsize + 1, width)).astype(dtype)
        result = program(x)
        assert result.nbytes > 8 << 20
        np.testing.assert_array_equal(result, PROGRAMS[name](np, x))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_divisor_that_lanes_share_gives_the_true_quotients():
    @df.fuse
    def quotients(x, y):
        return x / (y + 0 * (x != x).sum(1, keepdim=True))

    bits = RNG.integers(0, 1 << 32, (4000, 257), np.uint32)
    special = np.array([0.0, -0.0, np.inf, np.nan, 1e-45, 3e38, 2.0**-60, 2.0**60, -1.0], "f4")
    x = (RNG.standard_normal(bits.shape) * 2.0 ** RNG.integers(-55, 55, bits.shape)).astype("f4")
    x[:1000] = bits[:1000].view("f4")
    x[1000:2000, ::70] = RNG.choice(special, (1000, 4))
    y = (RNG.standard_normal((4000, 1)) * 2.0 ** RNG.integers(-33, 33, (4000, 1))).astype("f4")
    y[3::7] = np.ldexp(np.sign(y[3::7]), np.frexp(y[3::7])[1])
    y[::7, 0] = RNG.choice(special[special != 0], len(y[::7]))
    assert len(quotients.explain(x, y).kernels) == 1
    result, expected = quotients(x, y), x / y
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(
        np.signbit(result) & (result == 0), np.signbit(expected) & (expected == 0)
    )


def test_a_thread_with_a_small_stack_runs_kernels_with_large_tiles():
    script = """
        import threading, numpy as np, detfuse as df
        slopes = df.fuse(lambda x, boxes: df.grad(df.ops.roi_align(x, boxes, 2), x)[0].sum())
        arguments = np.ones((1, 130, 9, 9), "f4"), np.float32([[0, 1, 1, 5, 5]])
        threading.stack_size(192 << 10)
        threading.Thread(target=lambda: print(slopes(*arguments))).start()
    """
    assert float(run_python(script)) == 130 * 4
