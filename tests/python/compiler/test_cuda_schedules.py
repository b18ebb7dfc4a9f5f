"""Paths that only the CUDA schedules have."""

import pytest
import torch

import detfuse as df
from support.oracle import put, to_torch


def test_rows_of_bytes_are_read_from_every_alignment(device):
    x = torch.randint(256, (17, 67), dtype=torch.uint8, generator=torch.manual_seed(0))
    result = df.fuse(lambda x: x[:, 2:66] + 1)(*put(device, (x,)))
    assert torch.equal(to_torch(result), x[:, 2:66] + 1)


@pytest.mark.parametrize("width", [1, 15, 150, 2100])
def test_a_band_of_bytes_may_start_and_end_anywhere(device, width):
    def banded(xp, x, ends):
        column = xp.arange(x.shape[1], device=x.device)
        inside = (column >= ends[:, :1]) & (column < ends[:, 1:])
        return inside & (xp.sin(x) * xp.cos(x) > 0)

    generator = torch.manual_seed(0)
    x = torch.randint(1, 100, (40, width), generator=generator).float()
    ends = torch.randint(-3, width + 4, (40, 2), generator=generator)
    ends[0] = torch.tensor([-(2**63), 2**63 - 1])
    fused, given = df.fuse(lambda x, ends: banded(df, x, ends)), put(device, (x, ends))
    assert torch.equal(to_torch(fused(*given)), banded(torch, x, ends))


@pytest.mark.parametrize("count", [127, 300])
def test_most_fields_of_wide_records_are_read(device, count):
    def product(x):
        fields = x.reshape(-1, 14)
        return sum(fields[:, i] * i for i in range(1, 12))

    x = torch.randint(99, (count * 14,), generator=torch.manual_seed(0)).float()
    assert torch.equal(to_torch(df.fuse(product)(*put(device, (x,)))), product(x))


@pytest.mark.parametrize("size", [0, 1, 7])
def test_negative_indices_round_down_when_divided_by_a_size(device, size):
    divide = df.fuse(lambda x: (df.arange(20, device=x.device) - 9) // x.shape[0])
    expected = (torch.arange(20) - 9) // size if size else torch.zeros(20, dtype=torch.int64)
    assert torch.equal(to_torch(divide(*put(device, (torch.zeros(size),)))), expected)
