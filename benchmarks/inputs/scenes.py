"""The seeded boxes, scores and noise of which workloads make their inputs."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

IMAGE_SIZE = (800, 1216)


def random_boxes(
    rng: np.random.Generator, count: int, image_size: tuple[int, int] = IMAGE_SIZE
) -> NDArray[np.float32]:
    """Sides log-uniform in 16..600 and aspects in 1/2..2, placed uniformly and clipped."""
    side = np.exp(rng.uniform(np.log(16), np.log(600), count))
    stretch = np.exp(rng.uniform(np.log(0.5), np.log(2), count) / 2)
    half = np.stack([side * stretch, side / stretch], 1) / 2
    limit = np.array(image_size[::-1])
    centre = rng.uniform(0, limit, (count, 2))
    corners = np.stack([centre - half, centre + half], 1).clip(0, limit)
    return np.asarray(corners.reshape(count, 4), np.float32)


def smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], sigma: float) -> NDArray[Any]:
    """Noise of variance 1, blurred over the last two axes by a Gaussian of `sigma` cells."""
    squares = np.fft.fftfreq(shape[-2])[:, None] ** 2 + np.fft.fftfreq(shape[-1]) ** 2
    spectrum = np.fft.fft2(rng.standard_normal(shape)) * np.exp(-2 * (np.pi * sigma) ** 2 * squares)
    field = np.fft.ifft2(spectrum).real
    return np.asarray(field / field.std())


def distinct_scores(values: NDArray[Any]) -> NDArray[np.float32]:
    """Scores in 0..1 in the order of `values`, with no ties: PyTorch breaks those as it likes."""
    ranks = values.ravel().argsort().argsort().reshape(values.shape)
    return np.asarray((ranks + 0.5) / ranks.size, np.float32)
