"""Counts, on CPU tensors, the ops that a model would launch on a GPU, and its waits."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

import detfuse as df
from detfuse._tracing.tracer import ACTIVE
from detfuse.torch._models.shared import padding
from detfuse.torch._waits import why_it_waits

_NO_KERNEL = {"empty", "empty_like", "new_empty", "empty_strided", "_unsafe_view", "lift_fresh"}
_NO_KERNEL |= {"unsafe_split_with_sizes", "_local_scalar_dense"}


@dataclasses.dataclass
class Counts:
    """Each is by name. A fused call is one op, and views and allocations are none."""

    ops: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    launches: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """One for each of PyTorch's ops, and for a fused call those of its plan for an H100."""
    waits: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    on_host: list[Any] = dataclasses.field(default_factory=list, repr=False, compare=False)
    """torchvision's choices of an image's size, which it draws and reads on the host."""

    def add_wait(self, name: str, source: Any) -> None:
        if not any(source is tensor for tensor in self.on_host):
            self.waits[name] += 1


class _Ops(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, counts: Counts) -> None:
        super().__init__()
        self._counts = counts

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        if why_it_waits(op, args, kwargs):
            self._counts.add_wait(name, args[0])
        if name == "uniform_":
            self._counts.on_host.append(args[0])
        elif not op.is_view and name not in _NO_KERNEL:
            self._counts.ops[name] += 1
            self._counts.launches[name] += 1
        return op(*args, **kwargs)


class _Transfers(TorchFunctionMode):  # type: ignore[misc]
    """What is no op on the CPU, but on a GPU is a copy that PyTorch waits for."""

    def __init__(self, counts: Counts) -> None:
        super().__init__()
        self._counts = counts

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        uploads = (
            call in (torch.tensor, torch.as_tensor)
            and not isinstance(args[0], torch.Tensor)
            and isinstance(kwargs.get("device"), torch.device)
        )
        if uploads or call in (torch.Tensor.tolist, torch.Tensor.cpu, torch.Tensor.numpy):
            self._counts.add_wait(call.__name__, args[0])
        return call(*args, **kwargs)


def count(call: Callable[[], Any]) -> Counts:
    """Accelerated models take the path that they would on a GPU."""
    counts, run = Counts(), df.Fused.__call__

    def counted(fused: df.Fused, /, *args: Any, **kwargs: Any) -> Any:
        if ACTIVE.get() is not None:
            return run(fused, *args, **kwargs)
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            plan, name = fused.explain(*args, target="sm_90", **kwargs), fused._name
            counts.ops[name] += 1
            counts.launches[name] += len(plan.kernels) + len(plan.library_calls)
            if plan.lengths or (plan.checks and fused._checks == "immediate"):
                counts.waits[name] += 1
            return run(fused, *args, **kwargs)

    with padding.forced():
        call()  # A first call sets up what later ones reuse.
        with _Transfers(counts), _Ops(counts), mock.patch.object(df.Fused, "__call__", counted):
            call()
    return counts
