"""LiDAR sweeps, as float32 [points, columns] with x, y and z first: from a file, or simulated."""

from __future__ import annotations

from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Sweep: TypeAlias = NDArray[np.float32]

_AZIMUTHS, _RINGS = 1084, 32
_SENSOR_HEIGHT, _MAX_RANGE = 1.84, 100.0


def read_sweep(path: Path, columns: int | None = None) -> Sweep:
    """A .bin file, which is little-endian float32 with no header. Raises ValueError or OSError.

    Without `columns`, it must look like nuScenes's (x, y, z, intensity, ring) or like KITTI's
    (x, y, z, reflectance). Its size cannot tell, since that often suits both.
    """
    if columns is not None and columns < 3:
        raise ValueError(f"a point has at least 3 columns, got {columns}")
    data = path.read_bytes()
    if not data:
        raise ValueError("the file is empty")
    for count in (columns,) if columns else (5, 4):
        if len(data) % (4 * count) == 0:
            points = np.frombuffer(data, "<f4").reshape(-1, count).astype(np.float32)
            if _is_in_metres(points) and (columns or _has_usual_columns(points)):
                return points
    if columns:
        raise ValueError(f"its {len(data):,} bytes are not rows of {columns} float32, in metres")
    raise ValueError(
        f"its {len(data):,} bytes are neither KITTI's rows of 4 float32 nor nuScenes's of 5. "
        "For another number of columns, give --columns"
    )


def _is_in_metres(points: Sweep) -> bool:
    """Text, float64 and swapped bytes all read as numbers that are tiny or huge."""
    reach = np.abs(points[:, :3]).max(1)
    reach = reach[np.isfinite(reach) & (reach != 0)]
    return bool(reach.size and np.mean((reach > 0.01) & (reach < 1e7)) > 0.9)


def _has_usual_columns(points: Sweep) -> bool:
    """In rows of the wrong length, these columns would hold coordinates too."""
    extras = points[np.isfinite(points).all(1), 3:]
    return bool(extras.size and (extras >= 0).all() and (extras[:, 1:] % 1 == 0).all())


def _street(rng: np.random.Generator) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The low and high corners of blocks beside a crossing: buildings, cars and poles."""
    lows, highs = [], []
    for count, least, most, (smallest, largest) in (
        (26, 14, 60, ((8, 8, 4), (22, 22, 14))),
        (40, 3, 12, ((1.7, 4, 1.4), (2, 5, 2))),
        (60, 7, 14, ((0.2, 0.2, 2), (1.2, 1.2, 6))),
    ):
        size = rng.uniform(smallest, largest, (count, 3))
        near = np.stack([rng.uniform(least, most, count), rng.uniform(6, 70, count)], 1)
        centre = (near + size[:, :2] / 2) * rng.choice([-1, 1], (count, 2))
        low = np.column_stack([centre - size[:, :2] / 2, np.full(count, -_SENSOR_HEIGHT)])
        lows.append(low)
        highs.append(low + size)
    return np.concatenate(lows), np.concatenate(highs)


def synthetic_sweep(seed: int = 0) -> Sweep:
    """One turn of a 32-beam sensor in a street, with nuScenes's size and columns: [34688, 5].

    As in its files, about a fifth of the beams have no return or hit the vehicle, and lie within a
    metre of the sensor. A few cells thus hold thousands of points, and most hold one or two.
    """
    rng = np.random.default_rng(seed)
    turn, ring = np.divmod(np.arange(_AZIMUTHS * _RINGS), _RINGS)
    azimuth = (turn + 0.5) * (2 * np.pi / _AZIMUTHS)
    slope = np.tan(np.radians(-30.67 + ring * 1.3335))
    ray = np.stack([-np.cos(azimuth), np.sin(azimuth), slope])

    distance = np.where(slope < 0, -_SENSOR_HEIGHT / slope, np.inf)
    for low, high in zip(*_street(rng), strict=True):
        first, second = low[:, None] / ray, high[:, None] / ray
        enters, leaves = np.minimum(first, second).max(0), np.maximum(first, second).min(0)
        distance = np.where((enters > 0) & (enters < leaves), distance.clip(max=enters), distance)
    lost = (distance > _MAX_RANGE) | (rng.random(len(ring)) < 0.12)
    distance = np.where(lost, 0, distance) * rng.normal(1, 0.004, len(ring))
    xyz = (ray * distance).T
    xyz[lost] = rng.normal((0, -0.25, 0), (0.05, 0.2, 0.01), (lost.sum(), 3))
    intensity = rng.exponential(20, len(ring)).round().clip(0, 255)
    return np.column_stack([xyz, intensity, ring]).astype(np.float32, order="C")


def shifted_copies(sweep: Sweep, copies: int) -> Sweep:
    """What a detector gets from `copies` sweeps of a moving vehicle."""
    step = np.zeros(sweep.shape[1], np.float32)
    step[:2] = 0.5, 0.1
    return np.concatenate([sweep + step * number for number in range(copies)])
