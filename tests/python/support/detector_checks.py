"""What the tests of accelerated detectors and their parts share, here and in tests/peers."""

import contextlib
import copy
import functools
import warnings
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import detfuse as df
from benchmarks.measure.counting import count
from detfuse._tracing.tracer import ACTIVE
from detfuse.torch import accelerate
from detfuse.torch._models.shared import padding
from support.oracle import put, to_torch

TOLERANCES = {"labels": 0, "scores": 1e-4, "boxes": 2e-3, "masks": 1e-3, "keypoints": 2e-3}
TOLERANCES["keypoints_scores"] = 1e-3

both_paths = pytest.mark.parametrize(
    "path", [contextlib.nullcontext, padding.forced], ids=["exact", "padded"]
)
"""`with path():` takes the CPU's exact sizes, or a GPU's padded ones."""


@functools.cache
def small_detector(model, sizes, device):
    """One of `benchmarks.detectors`. Tests share it, so they must change only a copy."""
    return model(list(sizes), small=True, device=device)


def accelerated_copy(module):
    module = copy.deepcopy(module)
    assert accelerate(module).changed
    return module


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


def assert_same_varied_results(results, expected):
    """The library must also find many different objects, or agreement would show little."""
    for wanted in expected:
        assert len(wanted["boxes"].round().unique(dim=0)) >= 24
        assert len(wanted["scores"].unique()) >= 24 and len(wanted["labels"].unique()) > 1
    assert_same_results(results, expected)


def assert_same_training(result, expected, noise=1e-7):
    """A gradient is compared in proportion to its largest entry. One that is 0 holds only noise."""
    assert list(result[0]) == list(expected[0])
    torch.testing.assert_close(result[0], expected[0], rtol=1e-5, atol=noise, equal_nan=True)
    assert result[1].keys() == expected[1].keys()
    for name, wanted in expected[1].items():
        assert (result[1][name] is None) == (wanted is None), name
        if wanted is not None:
            error = (result[1][name] - wanted).abs().max()
            assert error <= 1e-4 * wanted.abs().max() + 2 * noise, name


def assert_same_dense_training(result, expected):
    """Every parameter must also have a gradient that is not 0, so none holds only noise."""
    for name, wanted in expected[1].items():
        assert wanted.abs().max() > 0, name
    assert_same_training(result, expected, noise=0)


def assert_exports_for_any_image_size(stock, fused):
    free = {1: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}
    program = torch.export.export(fused.model.eval(), (fused.images,), dynamic_shapes=([free] * 2,))
    wide, tall = stock.images
    for images in [wide, tall], [tall[:, :231, :133], wide[:, :150]], [wide, wide[:, :99, :300]]:
        with torch.no_grad():
            assert_same_results(program.module()(images), stock.model.eval()(images))


def forward_counts(detector):
    """Those of inference, and of a training step's forward pass."""
    return count(detector.detect), count(detector.losses)


def without_objects(detector, images):
    for number in images:
        detector.objects[number] = {key: x[:0] for key, x in detector.objects[number].items()}


@contextlib.contextmanager
def rig_roi_align_to_raise():
    """torchvision reaches its ROIAlign kernels, forward and backward, by these two names alone."""
    rigged = mock.Mock(side_effect=RuntimeError("torchvision's ROIAlign is rigged"))
    with mock.patch.multiple(torch.ops.torchvision, roi_align=rigged, _roi_align_backward=rigged):
        yield


def fused_calls(call):
    """How many calls of fused functions `call` makes."""
    before = df.stats().calls
    call()
    return df.stats().calls - before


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
