"""The methods and operators that traced tensors and arrays share."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import detfuse

from ._types import Device, DeviceLike, DType, DTypeLike, Operand, is_device

# `x.name(...)` is `detfuse.name(x, ...)` for each of these.
_METHODS = frozenset(
    """
    abs add all amax amin any argmax argmin argsort atan atan2 bitwise_and bitwise_left_shift
    bitwise_not bitwise_or bitwise_right_shift bitwise_xor broadcast_to ceil chunk clamp clamp_max
    clamp_min clip clone cos cumsum detach div eq erf exp expm1 flatten floor floor_divide fmod
    gather ge gt index_add index_put index_select isfinite isinf isnan le log log1p log2 log_softmax
    logical_and logical_not logical_or logical_xor lt masked_fill masked_select max maximum mean min
    minimum mul narrow ne neg nonzero pow reciprocal relu remainder round rsqrt scatter scatter_add
    scatter_reduce select sigmoid sign sin softmax sort split sqrt square squeeze sub sum
    take_along_dim tan tanh topk transpose trunc unbind unique unsqueeze
    """.split()  # noqa: SIM905
)


def sizes_of(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """PyTorch takes sizes and axes either one by one or as one sequence."""
    if len(arguments) == 1 and isinstance(arguments[0], tuple | list):
        return tuple(arguments[0])
    return arguments


def _unary(name: str) -> Callable[[Tensor], Any]:
    return lambda self: getattr(detfuse, name)(self)


def _binary(name: str, reflected: bool = False) -> Any:
    def operator(self: Tensor, other: Operand) -> Any:
        # Python then does what it would for a number, as in `[x] * n` or `n == "auto"`.
        if other is None or isinstance(other, str | tuple | list):
            return NotImplemented
        return self._operate(name, *((other, self) if reflected else (self, other)))

    return operator


def _reflected(name: str) -> Any:
    return _binary(name, reflected=True)


def _cast(dtype: DType) -> Callable[[Tensor], Any]:
    return lambda self: detfuse.to(self, dtype)


class Tensor:
    """What a fused function receives for an array, and the base of `Array`.

    Methods and operators follow `torch.Tensor`'s, except that a tensor is never changed in place.
    """

    __slots__ = ()
    # NumPy then leaves `array + tensor` to our reflected operator.
    __array_priority__ = 1000

    @property
    def shape(self) -> tuple[Any, ...]:
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    @property
    def device(self) -> Device:
        raise NotImplementedError

    @property
    def ndim(self) -> builtins.int:
        return len(self.shape)

    @property
    def is_cuda(self) -> builtins.bool:
        return self.device != "cpu"

    @property
    def T(self) -> Any:
        return detfuse.permute(self, tuple(reversed(range(self.ndim))))

    def dim(self) -> builtins.int:
        return self.ndim

    def size(self, dim: builtins.int | None = None) -> Any:
        if dim is None:
            return self.shape
        if not -self.ndim <= dim < self.ndim:
            raise detfuse.ShapeError(f"size: there is no axis {dim:d} among {self.ndim}")
        return self.shape[dim]

    def numel(self) -> Any:
        return functools.reduce(lambda count, size: count * size, self.shape, 1)

    def is_floating_point(self) -> builtins.bool:
        return self.dtype.is_floating_point

    def to(self, *targets: Any, dtype: DTypeLike = None, device: DeviceLike = None) -> Any:
        """Takes a type, a device, both, or a tensor that has both."""
        for target in targets:
            if isinstance(target, Tensor):
                dtype, device = target.dtype, target.device
            elif is_device(target):
                device = target
            else:
                dtype = target
        return detfuse.asarray(self, dtype=dtype, device=device)

    def type_as(self, other: Operand) -> Any:
        return detfuse.to(self, other.dtype)

    bool = _cast(DType.BOOL)
    byte = _cast(DType.UINT8)
    int = _cast(DType.INT32)
    long = _cast(DType.INT64)
    half = _cast(DType.FLOAT16)
    bfloat16 = _cast(DType.BFLOAT16)
    float = _cast(DType.FLOAT32)
    double = _cast(DType.FLOAT64)

    def permute(self, *dims: Any) -> Any:
        return detfuse.permute(self, sizes_of(dims))

    def flip(self, *axes: Any, dims: Any = None) -> Any:
        return detfuse.flip(self, sizes_of(axes) if dims is None else dims)

    def reshape(self, *shape: Any) -> Any:
        return detfuse.reshape(self, sizes_of(shape))

    view = reshape

    def expand(self, *sizes: Any) -> Any:
        return detfuse.broadcast_to(self, sizes_of(sizes))

    def expand_as(self, other: Operand) -> Any:
        return self.expand(other.shape)

    def repeat(self, *repeats: Any) -> Any:
        return detfuse.repeat(self, sizes_of(repeats))

    def contiguous(self) -> Any:
        return detfuse.clone(self)

    def where(self, condition: Operand, other: Operand) -> Any:
        return detfuse.where(condition, self, other)

    def new_full(self, size: Any, fill_value: Operand, *, dtype: DTypeLike = None) -> Any:
        return detfuse.full(size, fill_value, dtype=dtype or self.dtype, device=self.device)

    def new_zeros(self, *size: Any, dtype: DTypeLike = None) -> Any:
        return self.new_full(sizes_of(size), 0, dtype=dtype)

    def new_ones(self, *size: Any, dtype: DTypeLike = None) -> Any:
        return self.new_full(sizes_of(size), 1, dtype=dtype)

    def new_tensor(self, data: Any, *, dtype: DTypeLike = None) -> Any:
        return detfuse.tensor(data, dtype=dtype or self.dtype, device=self.device)

    def _operate(self, name: str, left: Operand, right: Operand) -> Any:
        return getattr(detfuse, name)(left, right)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return functools.partial(getattr(detfuse, name), self)
        if name.endswith("_") and name[:-1] in _METHODS:
            raise AttributeError(f"tensors cannot be changed in place: use {name[:-1]}")
        raise AttributeError(f"detfuse's tensors have no attribute {name!r}")

    def __getitem__(self, indices: Any) -> Any:
        return detfuse.index(self, indices)

    def __setitem__(self, indices: Any, value: Operand) -> NoReturn:
        raise TypeError(
            "tensors cannot be changed in place: build the result with index_put, where or cat"
        )

    def __len__(self) -> builtins.int:
        if self.ndim == 0:
            raise TypeError("a number or a 0-d tensor has no length")
        return builtins.int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("bitwise_not")
    __pos__ = _unary("clone")
    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __and__, __rand__ = _binary("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _binary("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _binary("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")
    __hash__ = object.__hash__
