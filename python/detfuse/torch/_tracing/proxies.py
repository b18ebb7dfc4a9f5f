"""The proxies for code that is written for PyTorch.

Each is of a subclass of PyTorch's own type, so that its functions accept it and hand the call to
`dispatch`. A tensor has no memory, and its real shape means nothing.
"""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable
from typing import Any

import torch

from detfuse import _core
from detfuse._arrays.layouts import CHANNELS_LAST
from detfuse._core import Reach
from detfuse._guards.bytecode import is_asserting, is_calling_constructor
from detfuse._guards.origin import is_library, place_of, users_line
from detfuse._tracing.aliasing import Sharing, View
from detfuse._tracing.number_proxy import Number, concrete
from detfuse._tracing.proxies import Traced
from detfuse._tracing.strides import Input, is_contiguous
from detfuse._tracing.tracer import ProxyTypes, tracer, unwrap
from detfuse.torch import _compat


class Size(tuple[Any, ...]):
    """A `torch.Size` whose sizes may be traced."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return torch.Size

    def numel(self) -> Any:
        return math.prod(self)

    def _size_item(self, index: Any) -> Any:
        if is_calling_constructor(sys._getframe(1)):
            # It would take this tuple for data. The trace starts again, with a real Size.
            raise TypeError("torch.Tensor needs its sizes to contain only concrete integers")
        found = super().__getitem__(index)
        return Size(found) if isinstance(index, slice) else found

    __getitem__ = _size_item

    def __add__(self, other: Any) -> Any:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


class _Node:
    """What PyTorch's C++ asks of a symbolic number where no hook sees the call: `Tensor([n])`."""

    def __init__(self, number: Number) -> None:
        self._number = number

    def is_int(self) -> bool:
        return isinstance(self._number, int)

    def is_float(self) -> bool:
        return isinstance(self._number, float)

    def is_nested_int(self) -> bool:
        return False

    def guard_int(self, *_: Any) -> Any:
        return concrete(self._number)

    guard_float = maybe_as_int = guard_int


class _TorchNumber(Number):
    @property
    def node(self) -> _Node:
        return _Node(self)


class _Integer(_TorchNumber, torch.SymInt):  # type: ignore[misc]
    pass


class _Real(_TorchNumber, torch.SymFloat):  # type: ignore[misc]
    pass


def has_hook(cls: Any) -> bool:
    """Whether it is a subclass of `torch.Tensor` that ops may pass on. `Parameter` is not."""
    return (
        cls is not torch.Tensor
        and issubclass(cls, torch.Tensor)
        and cls.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not _compat.opts_out_of_torch_function(cls)
    )


_OWN_ATTRIBUTES = ("_cell", "_pretends_to_be", "_tracer", "_twins")


class TracedTensor(Traced, torch.Tensor):  # type: ignore[misc]
    _pretends_to_be: Any = torch.Tensor

    def __new__(cls, value: _core.Value) -> Any:
        dtype = getattr(torch, value.dtype)
        return _compat.make_wrapper_subclass(cls, [2] * value.rank, dtype=dtype, device="cpu")

    def _is_input(self, name: str, array: Any, *args: Any, **kwargs: Any) -> None:
        """It passes for the caller's own subclass, such as one of torchvision's `tv_tensors`."""
        super()._is_input(name, array, *args, **kwargs)
        cls = type(array)
        if (
            issubclass(cls, torch.Tensor)
            and cls.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        ):
            self._pretend(name, cls)

    def _pretend(self, name: str, cls: Any) -> None:
        self._pretends_to_be = cls
        hook = inspect.getattr_static(cls, "__torch_function__")
        if not is_library(getattr(hook, "__module__", None) or "torch"):
            self._tracer.refuse(
                f"{name} is a {cls.__name__}, whose __torch_function__ a trace would skip"
            )

    def as_subclass(self, cls: Any) -> Any:
        if cls.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            self._tracer.refuse(f"a trace would skip the __torch_dispatch__ of {cls.__name__}")
        base: Any = Traced.detach(self) if self._tracer.modes.is_dropping(unwrap(self)) else self
        view = TracedTensor(unwrap(base))._link(View(base._cell, Sharing.ALWAYS))
        view._pretend("the result of as_subclass", cls)
        return view

    def _subclass(self) -> tuple[Any, dict[str, Any]] | None:
        if not has_hook(self._pretends_to_be):
            return None
        attributes = {k: v for k, v in vars(self).items() if k not in _OWN_ATTRIBUTES}
        source, tracer = self._cell.made_by, self._tracer
        if isinstance(source, Input):
            attributes = vars(source.array) | attributes
            if source.path is not None and tracer.watch is not None:
                step = tracer.guard.add(source.path)
                members = tracer.guard.child(step, Reach.ATTRIBUTE, "__dict__")
                tracer.watch.reads.add_root(members, vars(source.array))
        return self._pretends_to_be, attributes

    def __setattr__(self, name: str, value: Any) -> None:
        is_users = name not in _OWN_ATTRIBUTES and has_hook(self._pretends_to_be)
        if is_users and self._cell.input_name is not None and not hasattr(type(self), name):
            self._tracer.refuse(f"it sets .{name} of {self._cell.input_name}, an input")
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        source = vars(self).get("_cell") and self._cell.made_by
        if isinstance(source, Input) and name in getattr(source.array, "__dict__", ()):
            return vars(source.array)[name]
        if self._pretends_to_be is not torch.Tensor and hasattr(self._pretends_to_be, name):
            self._tracer.refuse(f"a traced tensor lacks .{name} of {self._pretends_to_be.__name__}")
        return super().__getattr__(name)

    @property
    def shape(self) -> tuple[Any, ...]:
        sizes = super().shape
        is_plain = self._tracer.pins_integers and all(type(size) is int for size in sizes)
        return torch.Size(sizes) if is_plain else Size(sizes)

    @property
    def dtype(self) -> Any:
        return getattr(torch, self._tracer.dtype(self._value))

    @property
    def device(self) -> Any:
        with _compat.no_torch_function():
            return torch.device(str(super().device))

    @property
    def mT(self) -> Any:
        return self.transpose(-2, -1)

    @property
    def is_cuda(self) -> bool:
        return bool(self.device.type == "cuda")

    def is_contiguous(self, memory_format: Any = torch.contiguous_format) -> bool:
        rank = {torch.channels_last: 4, torch.channels_last_3d: 5}.get(memory_format)
        if rank is None:
            return super().is_contiguous()
        return rank == self.ndim and bool(
            self._known(is_contiguous(self._tracer, self._cell, CHANNELS_LAST[rank]))
        )

    def as_strided(self, size: Any, stride: Any, storage_offset: Any = None) -> Any:
        """Only for new strides of axes of size 1, by which code steers PyTorch's memory format."""
        axes = zip(self.shape, self.stride(), stride, strict=False)
        is_same = tuple(size) == tuple(self.shape) and all(n == 1 or a == b for n, a, b in axes)
        if not is_same or storage_offset is not None:
            self._tracer.refuse("as_strided would read other elements than this tensor's own")
        view = self[...]
        view._cell.layout = None
        return view

    def __bool__(self) -> bool:
        """An `assert` on data needs no branch: PyTorch tests it at each call."""
        frame = sys._getframe(1)
        if id(unwrap(self)) in self._tracer.recipes or not is_asserting(frame):
            return super().__bool__()
        message = f"an assertion failed{place_of(users_line(frame))}"
        Traced.__torch_function__(_compat.assert_on_data, (), (self, message))
        return True

    @classmethod
    def __torch_dispatch__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.ops.aten.detach.default:
            with _compat.no_torch_function():
                detached = Traced.detach(args[0])
                return _Variable(unwrap(detached))._link(View(detached._cell, Sharing.ALWAYS))
        tracer().refuse(
            f"{function} was called from compiled code, such as TorchScript's or an extension's, "
            "which a traced tensor cannot follow. Wrap that in a torch.autograd.Function"
        )


class _Variable(TracedTensor):
    """What `torch.autograd.Variable(x)` gives. Its C++ goes on to set `requires_grad`, unseen."""

    def _unwrapped(self) -> _core.Value:
        with _compat.no_torch_function():
            if self.requires_grad:
                self._tracer.refuse(
                    "a traced tensor cannot be made to require grad: use detfuse.grad"
                )
        return super()._unwrapped()


def _through_dispatch(name: str) -> Callable[..., Any]:
    """PyTorch's own method would do, but it refuses detfuse's extra arguments, and hides errors."""
    function = getattr(torch.Tensor, name)

    def method(*args: Any, **kwargs: Any) -> Any:
        return Traced.__torch_function__(function, (), args, kwargs)

    method.__name__ = name
    return method


ANSWERED_DIRECTLY = frozenset(
    """dim is_contiguous is_floating_point item numel size stride tolist __array__ __bool__
    __float__ __format__ __index__ __int__ __iter__ __len__""".split()  # noqa: SIM905
)
"""The methods of `Traced` that make no tensor."""
_OPERATORS = """add and floordiv lshift matmul mod mul or pow rshift sub truediv xor"""
METHODS = [
    name
    for name in (
        *(name for name in dir(Traced) if name[0] != "_" and name not in ANSWERED_DIRECTLY),
        *(f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r", "i")),
        *(f"__{name}__" for name in "abs eq ge getitem gt invert le lt ne neg pos setitem".split()),  # noqa: SIM905
    )
    if callable(getattr(Traced, name, None)) and callable(getattr(torch.Tensor, name, None))
]
"""The others that PyTorch's tensors have too."""
for _name in METHODS:
    setattr(TracedTensor, _name, _through_dispatch(_name))

TORCH = ProxyTypes(TracedTensor, _Integer, _Real, Traced, Number, is_pytorchs=True)
