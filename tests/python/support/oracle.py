"""Runs one body through detfuse and through PyTorch, and compares the results."""

import subprocess
import sys
import textwrap

import torch
import torch.nn.functional as F
import torchvision
from torch.utils._pytree import tree_leaves, tree_map_only

import detfuse as df


class _Torch:
    """PyTorch, with its functions where detfuse has them."""

    pad, interpolate, grid_sample = map(staticmethod, (F.pad, F.interpolate, F.grid_sample))
    ops = torchvision.ops

    def __getattr__(self, name):
        return getattr(torch, name)


TORCH = _Torch()


def randn(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def randint(low, high, *shape, seed=0, dtype=torch.int64):
    return torch.randint(
        low, high, shape, generator=torch.Generator().manual_seed(seed), dtype=dtype
    )


def distinct(*shape, seed=0):
    """Scores between 0 and 1 with no ties, which PyTorch would break as it likes."""
    count = torch.Size(shape).numel()
    order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
    return ((order + 0.5) / count).view(shape)


def put(device, arguments):
    """Tensors as detfuse's arrays, since PyTorch itself cannot use the driver double."""
    return tree_map_only(torch.Tensor, lambda x: df.asarray(x, device=device), arguments)


def to_torch(results):
    return tree_map_only(df.Array, lambda x: torch.from_dlpack(x.cpu()), results)


def assert_matches(results, expected, tolerance=None):
    """Shapes and types must be equal. With no `tolerance`, PyTorch's own for the type applies."""
    limits = {} if tolerance is None else {"atol": tolerance, "rtol": tolerance}
    results = to_torch(results)
    if not isinstance(expected, dict):
        results, expected = tree_leaves(results), tree_leaves(expected)
    torch.testing.assert_close(results, expected, equal_nan=True, **limits)


def check(device, body, *arguments, tolerance=None):
    """`body(xp, *arguments)`, fused with `xp` as detfuse, must give what it does with PyTorch."""
    results = df.fuse(lambda *traced: body(df, *traced))(*put(device, arguments))
    assert_matches(results, body(TORCH, *arguments), tolerance)


def peak_bytes(device, call):
    """The result of `call`, and the most that it had allocated at one time."""
    before = df.memory_stats(device).bytes_in_use
    df.reset_peak_memory(device)
    result = call()
    return result, df.memory_stats(device).peak_bytes_in_use - before


def run_python(script, *arguments):
    """What a new interpreter prints."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=300
    ).stdout
