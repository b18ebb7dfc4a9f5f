"""Resizes of uint8 with the sharpest edges, against PyTorch and Pillow."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import detfuse as df
from support.oracle import put, randint, to_torch

IMAGE = randint(0, 2, 1, 3, 37, 53, dtype=torch.uint8) * 255
SIZES = [(20, 31), (60, 70), (37, 31), (60, 53), (3, 2)]
# Pillow 13 takes the other axis first for this size, and is itself 25 levels from PyTorch.
MORE = [{"size": (20, 70)}, {"scale_factor": (1.01, 0.6)}]


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize(("mode", "levels"), [("bicubic", 2), ("bilinear", 1)])
def test_bytes_are_resized_as_in_pytorch(device, mode, levels, antialias):
    images = [IMAGE, IMAGE.contiguous(memory_format=torch.channels_last)]
    for image in images if device == "cpu" else images[:1]:
        for target in [{"size": size} for size in SIZES] + MORE:
            options = target | {"mode": mode, "antialias": antialias}
            found = to_torch(df.interpolate(put(device, image), **options))
            torch.testing.assert_close(found, F.interpolate(image, **options), atol=levels, rtol=0)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_flip_mirrors_a_resize_exactly_at_every_rate(mode):
    image = randint(0, 256, 1, 3, 9, 700, dtype=torch.uint8)
    mirrored = df.fuse(lambda x, size: df.interpolate(x, size, mode=mode, antialias=True).flip(-1))
    for width in (1000, 333, 170, 19):
        expected = df.interpolate(image, (5, width), mode=mode, antialias=True).flip(-1)
        assert torch.equal(mirrored(image, (5, width)), expected)


def test_bicubic_bytes_are_resized_as_in_pillow():
    pillow = pytest.importorskip("PIL.Image", reason="Pillow is the peer")
    photo = pillow.fromarray(IMAGE[0].permute(1, 2, 0).numpy())
    for size in SIZES:
        expected = torch.from_numpy(np.array(photo.resize(size[::-1], pillow.BICUBIC)))
        found = df.interpolate(IMAGE, size=size, mode="bicubic", antialias=True)
        torch.testing.assert_close(found[0].permute(1, 2, 0), expected, atol=2, rtol=0)
