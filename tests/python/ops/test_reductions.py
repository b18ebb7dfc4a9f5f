import math

import pytest
import torch

import detfuse as df
from support.oracle import check, put, randint, randn, run_python


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_reductions_along_one_axis(device, dim):
    def body(xp, x):
        names = ["sum", "mean", "amax", "amin", "argmax", "argmin"]
        results = {name: getattr(x, name)(dim) for name in names}
        return results | {"any": (x > 2).any(dim), "all": xp.all(x > -2, dim)}

    check(device, body, randn(5, 37, 70), tolerance=1e-5)


def test_reductions_over_several_axes_or_all(device):
    def body(_, x):
        return x.sum((0, 2), keepdim=True), x.amax([1, 2]), x.mean(), x.argmax(), x.max(), x.min()

    check(device, body, randn(3, 9, 11))


@pytest.mark.parametrize("shape", [(1, 300_001), (70_001, 3)], ids=str)
def test_long_reductions_with_few_results(device, shape):
    dim = shape.index(max(shape))
    check(device, lambda _, x: (x.mean(dim), x.argmax(dim)), randn(*shape))


def test_the_first_index_wins_a_tie_and_nan_wins_over_all(device):
    x = randint(0, 3, 4, 500).float()
    x[1, [70, 300]] = math.nan
    check(device, lambda xp, x: (*x.max(1), xp.min(x, dim=1).indices, x.amin(1)), x)


def test_sums_widen_integers_and_accumulate_half_types_in_float32(device):
    def body(_, bytes, halves):
        return bytes.sum(), (bytes > 9).sum(), bytes.sum(dtype=torch.float64), halves.mean()

    check(device, body, randint(0, 256, 64, 64, dtype=torch.uint8), torch.ones(64, 64).half())


def test_softmax_survives_large_logits(device):
    check(
        device,
        lambda xp, x: (x.softmax(1), xp.log_softmax(x, 0)),
        200 * randn(6, 81),
        tolerance=1e-5,
    )


def test_an_empty_axis_gives_the_identity_or_an_error(device):
    x = torch.empty(3, 0)
    check(device, lambda _, x: (x.sum(1), x.mean(1), (x > 0).any(1), (x > 0).all(1)), x)
    with pytest.raises(df.ShapeError, match="amax"):
        df.amax(put(device, x), 1)


def test_a_sum_has_the_same_bits_at_any_thread_count(monkeypatch):
    script = """
        import numpy as np, detfuse as df
        x = np.random.default_rng(0).standard_normal((3, 1_000_003), np.float32)
        print(df.sum(x).tobytes().hex(), df.sum(x, 1).tobytes().hex())
    """
    printed = set()
    for threads in ("1", "2", "7"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        printed.add(run_python(script))
    assert len(printed) == 1
