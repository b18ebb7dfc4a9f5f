"""The ONNX Runtime library's kernel for the CUDA provider, in a mock host on the driver double."""

import functools

import numpy as np
import pytest
import torch

import detfuse as df
from support.onnx_graphs import export, our_nodes
from support.oracle import assert_matches, randn

# isort: split
from support.mock_onnx_runtime import Host, StatusError

pytestmark = [pytest.mark.double, pytest.mark.usefixtures("cuda")]


def scaled(x, rows, shift, scale):
    return x[rows] * scale + shift, x.argmax(1)


def filtered(x, rows, shift, scale):
    return x[x[:, 0] > 0] * scale + shift, x.argmax(1)


@functools.cache
def node_of(function):
    fused = df.fuse(function)
    model = export(lambda x, rows: fused(x, rows, 3, 0.5), randn(5, 4), torch.tensor([0, 1, 2]))
    (node,) = our_nodes(model)
    return node


def run(host, function, x, rows):
    inputs = [np.array([3]), np.array([0.5]), x.numpy(), rows.numpy()]
    results = host.run(node_of(function), inputs, [np.float32, np.int64])
    assert not host.scratch
    return [torch.from_numpy(result) for result in results]


def registered(**options):
    host = Host(**options)
    host.register()
    return host


@pytest.mark.parametrize("device", [0, 1])
def test_kernels_write_straight_to_the_outputs_on_the_providers_device_and_stream(device):
    host, arguments = registered(device=device), (randn(70, 4), torch.tensor([69, 3, 3, 0]))
    before = df.memory_stats(f"cuda:{device}").allocations
    assert_matches(run(host, scaled, *arguments), scaled(*arguments, 3, 0.5))
    assert host.counters.launches > 0
    assert host.counters.copies == 0
    assert df.memory_stats(f"cuda:{device}").allocations == before


@pytest.mark.parametrize("x", [randn(70, 4), randn(900, 4) - 2, -torch.ones(3, 4), randn(0, 4)])
def test_a_size_from_data_costs_one_wait_and_one_copy(x):
    host, rows = registered(), torch.tensor([0])
    run(host, filtered, x, rows)
    expected = filtered(x, rows, 3, 0.5)
    assert_matches(run(host, filtered, x, rows), expected)
    assert host.counters.host_waits <= 1
    assert host.counters.copies == min(len(expected[0]), 1)


def test_a_failed_check_is_a_status_and_the_next_run_works():
    host, x = registered(), randn(7, 4)
    with pytest.raises(StatusError, match=r"index\[1\] is 7"):
        run(host, scaled, x, torch.tensor([0, 7]))
    assert not host.scratch
    assert_matches(run(host, scaled, x, torch.tensor([6])), scaled(x, [6], 3, 0.5))


def test_the_providers_reason_for_having_no_memory_is_passed_on():
    host = registered()
    host.has_room = False
    with pytest.raises(StatusError, match="the arena is full"):
        run(host, filtered, randn(7, 4), torch.tensor([0]))


def test_too_old_a_version_is_refused_by_name():
    with pytest.raises(StatusError, match=r"1\.18 or newer, and this is 1\.17\.0"):
        registered(version=17)
