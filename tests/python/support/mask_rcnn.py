"""What the tests of an accelerated Mask R-CNN share, here and in tests/peers."""

import contextlib
import copy
from unittest import mock

import torch

import detfuse as df
from detfuse.torch import accelerate


def accelerated_copy(module):
    module = copy.deepcopy(module)
    assert accelerate(module).changed
    return module


def fused_calls(call):
    before = df.stats().calls
    call()
    return df.stats().calls - before


def assert_same_detections(results, expected):
    for found, wanted in zip(results, expected, strict=True):
        assert len(wanted["boxes"].round().unique(dim=0)) >= 24
        assert len(wanted["scores"].unique()) >= 24 and len(wanted["labels"].unique()) > 1
        torch.testing.assert_close(found["labels"], wanted["labels"])
        torch.testing.assert_close(found["scores"], wanted["scores"], rtol=0, atol=1e-4)
        torch.testing.assert_close(found["boxes"], wanted["boxes"], rtol=0, atol=2e-3)
        if "masks" in wanted:
            torch.testing.assert_close(found["masks"], wanted["masks"], rtol=0, atol=1e-3)


def assert_same_step(result, expected):
    """Each gradient is compared in proportion to its largest entry."""
    torch.testing.assert_close(result[0], expected[0], rtol=1e-5, atol=0)
    assert result[1].keys() == expected[1].keys()
    for name, wanted in expected[1].items():
        largest = wanted.abs().max()
        assert largest > 0, name
        assert (result[1][name] - wanted).abs().max() <= 1e-4 * largest, name


@contextlib.contextmanager
def rig_roi_align_to_raise():
    """torchvision reaches its ROIAlign kernels, forward and backward, by these two names alone."""
    rigged = mock.Mock(side_effect=RuntimeError("torchvision's ROIAlign is rigged"))
    with mock.patch.multiple(torch.ops.torchvision, roi_align=rigged, _roi_align_backward=rigged):
        yield
