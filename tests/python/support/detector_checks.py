"""What the tests of whole accelerated detectors share, here and in tests/peers."""

import contextlib
import copy
import warnings
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import detfuse as df
from benchmarks.measure.counting import count
from detfuse._tracing import ACTIVE
from detfuse.torch import accelerate
from detfuse.torch._models.shared import padding
from support.oracle import put, to_torch

TOLERANCES = {"labels": 0, "scores": 1e-4, "boxes": 2e-3, "masks": 1e-3, "keypoints": 2e-3}
TOLERANCES["keypoints_scores"] = 1e-3

both_paths = pytest.mark.parametrize(
    "path", [contextlib.nullcontext, padding.forced], ids=["exact", "padded"]
)
"""`with path():` takes the CPU's exact sizes, or a GPU's padded ones."""


def with_twin(detector, **options):
    """A copy of it as it is, and an accelerated one."""
    stock, fused = copy.deepcopy(detector), copy.deepcopy(detector)
    assert accelerate(fused.model, **options).changed
    return stock, fused


def assert_same_results(results, expected):
    """Their keys, order, shapes and types are the library's too, and each owns its layout."""
    assert len(results) == len(expected)
    for found, wanted in zip(results, expected, strict=True):
        assert list(found) == list(wanted)
        for name, tensor in wanted.items():
            assert found[name].is_contiguous(), name
            torch.testing.assert_close(found[name], tensor, rtol=0, atol=TOLERANCES[name])


def assert_same_training(result, expected):
    """A gradient is compared in proportion to its largest entry. One that is 0 holds only noise."""
    assert list(result[0]) == list(expected[0])
    torch.testing.assert_close(result[0], expected[0], rtol=1e-5, atol=1e-7, equal_nan=True)
    assert result[1].keys() == expected[1].keys()
    for name, wanted in expected[1].items():
        assert (result[1][name] is None) == (wanted is None), name
        if wanted is not None:
            assert (result[1][name] - wanted).abs().max() <= 1e-4 * wanted.abs().max() + 2e-7, name


def forward_counts(detector):
    """Those of inference, and of a training step's forward pass."""
    return count(detector.detect), count(detector.losses)


def without_objects(detector, images):
    for number in images:
        detector.objects[number] = {key: x[:0] for key, x in detector.objects[number].items()}


def fused_calls_of(call):
    """Each fused function that `call` runs on a GPU's path, with its first arguments."""
    seen, run = {}, df.Fused.__call__

    def noted(fused, /, *args, **kwargs):
        if ACTIVE.get() is None:
            seen.setdefault(fused, (args, kwargs))
        return run(fused, *args, **kwargs)

    with padding.forced(), mock.patch.object(df.Fused, "__call__", noted):
        call()
    return [(fused, *arguments) for fused, arguments in seen.items()]


def with_gradients(fused, args, kwargs):
    """A function of a call's tensors that gives its results and gradients, and those tensors."""
    leaves, structure = tree_flatten((args, kwargs))
    given = {n: x for n, x in enumerate(leaves) if isinstance(x, torch.Tensor)}
    followed = [n for n, x in given.items() if x.requires_grad]
    if not followed:
        return fused, args, kwargs

    def both(tensors):
        args, kwargs = tree_unflatten([tensors.get(n, x) for n, x in enumerate(leaves)], structure)
        results = tree_leaves(fused(*args, **kwargs))
        floats = [x for x in results if x.dtype.is_floating_point]
        return results, df.grad(floats, [tensors[n] for n in followed], floats)

    return df.fuse(both), ({n: x.detach() for n, x in given.items()},), {}


def assert_cuda_agrees(call, cuda):
    """PyTorch cannot use the driver double, so each fused call is repeated there on its own."""
    calls = fused_calls_of(call)
    assert calls
    for fused, args, kwargs in calls:
        function, args, kwargs = with_gradients(fused, args, kwargs)
        with torch.no_grad():
            found = to_torch(function(*put(cuda, args), **put(cuda, kwargs)))
            expected = function(*args, **kwargs)
        torch.testing.assert_close(
            tree_leaves(found), tree_leaves(expected), rtol=1e-4, atol=1e-5, msg=fused._name
        )


def real_waits(call):
    """How often a warm call makes PyTorch wait for a real GPU."""
    call()
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in given)
