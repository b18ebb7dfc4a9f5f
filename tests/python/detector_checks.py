"""What the tests of whole accelerated detectors share, here and in tests/peers."""

import contextlib
import copy

import pytest
import torch

from benchmarks.counting import count
from detfuse.torch import accelerate
from detfuse.torch._models.shared import padding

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
