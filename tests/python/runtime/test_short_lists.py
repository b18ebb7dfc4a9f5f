"""On CUDA, the table of a short list goes in a kernel's parameters, and a longer one by a copy."""

import pytest
import torch
from torchvision.ops import roi_align

import detfuse as df
from benchmarks.cuda_model import driver_double
from support.oracle import assert_matches, put

SHORT = 16


def items(count, *shape):
    return [torch.randn(1 + i % 3, *shape) for i in range(count)]


@df.fuse
def joined(firsts, seconds):
    return df.cat(firsts).sum(1) + df.cat(seconds).sum((1, 2))


def test_one_kernel_serves_lists_of_any_length(device):
    sources = set()
    for counts in [(1, 1), (SHORT, SHORT), (SHORT + 1, 2), (3, 40), (SHORT + 1, SHORT + 1)]:
        rows = torch.randn(50, 4), torch.randn(50, 2, 3)
        lists = [list(x.tensor_split(count)) for x, count in zip(rows, counts, strict=True)]
        assert_matches(joined(*put(device, lists)), rows[0].sum(1) + rows[1].sum((1, 2)))
        sources.add(tuple(k.source for k in joined.explain(*lists, target="sm_90").kernels))
    assert len(sources) == 1


@pytest.mark.double
@pytest.mark.parametrize(("count", "copies"), [(1, 0), (SHORT, 0), (SHORT + 1, 1)])
def test_only_a_long_list_is_uploaded(cuda, count, copies):
    x, boxes = torch.randn(count, 2, 8, 8), [(item * 3).abs().cumsum(1) for item in items(count, 4)]
    arguments = *put(cuda, (x, boxes)), 2
    assert_matches(df.ops.roi_align(*arguments), roi_align(x, boxes, 2))
    assert driver_double.count(lambda: df.ops.roi_align(*arguments)).copies == copies


def test_many_lists_share_the_room_for_parameters(device):
    lists = [items(SHORT if i % 2 else 2, 1, 1, 1, 2) for i in range(4)]

    def total(*lists):
        return df.cat([df.cat(x) for x in lists])

    assert_matches(df.fuse(total)(*put(device, lists)), torch.cat([x for xs in lists for x in xs]))


def test_a_gpu_that_cannot_index_its_parameters_gets_every_table_by_a_copy():
    def source(target):
        return df.explain(df.cat, items(2, 4), target=target).kernels[0].source

    assert "__grid_constant__" in source("sm_70")
    assert "__grid_constant__" not in source("sm_61")
