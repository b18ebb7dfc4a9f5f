"""The methods and operators that traced tensors and arrays share."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar, cast, overload

import detfuse

from ._types import Device, DeviceLike, DType, DTypeLike, Operand, is_device
from ._typing import AnyArray, ArrayLike

if TYPE_CHECKING:
    from typing_extensions import Self

_Function = TypeVar("_Function")
_Tensor = TypeVar("_Tensor", bound="Tensor")
_Sizes: TypeAlias = int | Sequence[int]


class StandIn:
    """The base of all that a function sees in place of a real value while it is traced."""

    __slots__ = ()
    _tracer: Any

    def _lowered(self) -> Any:
        """What the graph has for it."""
        raise NotImplementedError

    def _subclass(self) -> tuple[Any, dict[str, Any]] | None:
        """The subclass of `torch.Tensor` that it is to be returned as, with its attributes."""
        return None

    def _is_result(
        self, op: str, arguments: Sequence[Any], lowered: list[Any], item: int | None
    ) -> Any:
        """Tells it which call of an op made it, and which of several results it is.

        It gives what the caller is to get, which is the op's input where eager mode gives that.
        """
        return self


class _Method:
    """A function of the package as a method. It is found when used, since it needs this module."""

    def __init__(self, find: Callable[[], Any]) -> None:
        self._find = find

    def __get__(self, instance: Tensor | None, owner: type | None = None) -> Any:
        return self._find() if instance is None else functools.partial(self._find(), instance)


def _method(find: Callable[[], _Function]) -> _Function:
    return cast(_Function, _Method(find))


def sizes_of(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """PyTorch takes sizes and axes either one by one or as one sequence."""
    if len(arguments) == 1 and isinstance(arguments[0], tuple | list):
        return tuple(arguments[0])
    return arguments


def _unary(name: str) -> Callable[[_Tensor], _Tensor]:
    return lambda self: getattr(detfuse, name)(self)


def _binary(name: str, reflected: bool = False) -> Callable[[_Tensor, ArrayLike], _Tensor]:
    def operator(self: Tensor, other: Operand) -> Any:
        # Python then does what it would for a number, as in `[x] * n` or `n == "auto"`.
        if other is None or isinstance(other, str | tuple | list):
            return NotImplemented
        return getattr(detfuse, name)(*((other, self) if reflected else (self, other)))

    return operator


def _reflected(name: str) -> Callable[[_Tensor, ArrayLike], _Tensor]:
    return _binary(name, reflected=True)


def _cast(dtype: DType) -> Callable[[_Tensor], _Tensor]:
    def method(self: Any) -> Any:
        return detfuse.to(self, dtype)

    method.__doc__ = f"Casts to {dtype.value}."
    return method


class Tensor:
    """What a fused function receives for an array, and the base of `Array`.

    Methods and operators follow `torch.Tensor`'s. Only a traced tensor can be changed in place.
    """

    __slots__ = ()
    # NumPy then leaves `array + tensor` to our reflected operator.
    __array_priority__ = 1000

    @property
    def shape(self) -> tuple[builtins.int, ...]:
        """While a function is traced, a size is a stand-in that works as an int does."""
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
    def T(self) -> Self:
        """The axes in reverse order."""
        return self.permute(tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Self:
        """The last two axes, swapped."""
        return cast("Self", detfuse.transpose(self, -2, -1))

    def dim(self) -> builtins.int:
        """The number of axes."""
        return self.ndim

    @overload
    def size(self, dim: None = None) -> tuple[builtins.int, ...]: ...
    @overload
    def size(self, dim: builtins.int) -> builtins.int: ...
    def size(self, dim: builtins.int | None = None) -> Any:
        """The shape, or the size of one axis."""
        if dim is None:
            return self.shape
        if not -self.ndim <= dim < self.ndim:
            raise detfuse.ShapeError(f"size: there is no axis {dim:d} among {self.ndim}")
        return self.shape[dim]

    def numel(self) -> builtins.int:
        """The number of elements."""
        return functools.reduce(lambda count, size: count * size, self.shape, 1)

    def item(self) -> Any:
        """The one element, as a Python number."""
        raise NotImplementedError

    def is_floating_point(self) -> builtins.bool:
        """Whether the elements are floats."""
        return self.dtype.is_floating_point

    def to(self, *targets: Any, dtype: DTypeLike = None, device: DeviceLike = None) -> Self:
        """Takes a type, a device, both, or a tensor that has both."""
        for target in targets:
            if isinstance(target, Tensor):
                dtype, device = target.dtype, target.device
            elif is_device(target):
                device = target
            else:
                dtype = target
        return detfuse.asarray(self, dtype=dtype, device=device)

    def type_as(self, other: Operand) -> Self:
        """Casts to the type of `other`."""
        return cast("Self", detfuse.to(self, other.dtype))

    bool = _cast(DType.BOOL)
    byte = _cast(DType.UINT8)
    char = _cast(DType.INT8)
    short = _cast(DType.INT16)
    int = _cast(DType.INT32)
    long = _cast(DType.INT64)
    half = _cast(DType.FLOAT16)
    bfloat16 = _cast(DType.BFLOAT16)
    float = _cast(DType.FLOAT32)
    double = _cast(DType.FLOAT64)

    def permute(self, *dims: _Sizes) -> Self:
        """`detfuse.permute`, with the axes one by one or as a sequence."""
        return cast("Self", detfuse.permute(self, sizes_of(dims)))

    def flip(self, *axes: _Sizes, dims: _Sizes | None = None) -> Self:
        """`detfuse.flip`, with the axes one by one or as a sequence."""
        return cast("Self", detfuse.flip(self, sizes_of(axes) if dims is None else dims))

    def reshape(self, *shape: _Sizes) -> Self:
        """`detfuse.reshape`, with the sizes one by one or as a sequence."""
        return cast("Self", detfuse.reshape(self, sizes_of(shape)))

    def view(self, *shape: _Sizes) -> Self:
        """`reshape`."""
        return self.reshape(*shape)

    def view_as(self, other: Operand) -> Self:
        """`view` with the shape of `other`."""
        return self.view(other.shape)

    def reshape_as(self, other: Operand) -> Self:
        """`reshape` to the shape of `other`."""
        return self.reshape(other.shape)

    def contiguous(self) -> Self:
        """`clone`."""
        return cast("Self", detfuse.clone(self))

    def tile(self, *dims: _Sizes) -> Self:
        """`detfuse.tile`, with the counts one by one or as a sequence."""
        return cast("Self", detfuse.tile(self, sizes_of(dims)))

    def expand(self, *sizes: _Sizes) -> Self:
        """`detfuse.broadcast_to`, with the sizes one by one or as a sequence."""
        return cast("Self", detfuse.broadcast_to(self, sizes_of(sizes)))

    def expand_as(self, other: Operand) -> Self:
        """`expand` to the shape of `other`."""
        return self.expand(other.shape)

    def repeat(self, *repeats: _Sizes) -> Self:
        """`detfuse.repeat`, with the counts one by one or as a sequence."""
        return cast("Self", detfuse.repeat(self, sizes_of(repeats)))

    def where(self, condition: AnyArray | builtins.bool, other: ArrayLike) -> Self:
        """`detfuse.where(condition, self, other)`."""
        return cast("Self", detfuse.where(condition, self, other))

    def new_full(
        self, size: Sequence[builtins.int], fill_value: ArrayLike, *, dtype: DTypeLike = None
    ) -> Any:
        """`detfuse.full` on this tensor's device, and by default of its type."""
        return detfuse.full(size, fill_value, dtype=dtype or self.dtype, device=self.device)

    def new_zeros(self, *size: _Sizes, dtype: DTypeLike = None) -> Any:
        """`new_full` with 0."""
        return self.new_full(sizes_of(size), 0, dtype=dtype)

    def new_ones(self, *size: _Sizes, dtype: DTypeLike = None) -> Any:
        """`new_full` with 1."""
        return self.new_full(sizes_of(size), 1, dtype=dtype)

    new_empty = new_zeros

    def new_tensor(self, data: Any, *, dtype: DTypeLike = None) -> Any:
        """`detfuse.tensor` on this tensor's device, and by default of its type."""
        return detfuse.tensor(data, dtype=dtype or self.dtype, device=self.device)

    abs = _method(lambda: detfuse.abs)
    acos = _method(lambda: detfuse.acos)
    add = _method(lambda: detfuse.add)
    addcdiv = _method(lambda: detfuse.addcdiv)
    addcmul = _method(lambda: detfuse.addcmul)
    all = _method(lambda: detfuse.all)
    amax = _method(lambda: detfuse.amax)
    amin = _method(lambda: detfuse.amin)
    aminmax = _method(lambda: detfuse.aminmax)
    any = _method(lambda: detfuse.any)
    argmax = _method(lambda: detfuse.argmax)
    argmin = _method(lambda: detfuse.argmin)
    argsort = _method(lambda: detfuse.argsort)
    asin = _method(lambda: detfuse.asin)
    atan = _method(lambda: detfuse.atan)
    atan2 = _method(lambda: detfuse.atan2)
    bitwise_and = _method(lambda: detfuse.bitwise_and)
    bitwise_left_shift = _method(lambda: detfuse.bitwise_left_shift)
    bitwise_not = _method(lambda: detfuse.bitwise_not)
    bitwise_or = _method(lambda: detfuse.bitwise_or)
    bitwise_right_shift = _method(lambda: detfuse.bitwise_right_shift)
    bitwise_xor = _method(lambda: detfuse.bitwise_xor)
    bmm = _method(lambda: detfuse.bmm)
    broadcast_to = _method(lambda: detfuse.broadcast_to)
    ceil = _method(lambda: detfuse.ceil)
    chunk = _method(lambda: detfuse.chunk)
    clamp = _method(lambda: detfuse.clamp)
    clamp_max = _method(lambda: detfuse.clamp_max)
    clamp_min = _method(lambda: detfuse.clamp_min)
    clip = _method(lambda: detfuse.clamp)
    clone = _method(lambda: detfuse.clone)
    copysign = _method(lambda: detfuse.copysign)
    cos = _method(lambda: detfuse.cos)
    count_nonzero = _method(lambda: detfuse.count_nonzero)
    cross = _method(lambda: detfuse.cross)
    cumsum = _method(lambda: detfuse.cumsum)
    deg2rad = _method(lambda: detfuse.deg2rad)
    detach = _method(lambda: detfuse.detach)
    diff = _method(lambda: detfuse.diff)
    div = _method(lambda: detfuse.div)
    dot = _method(lambda: detfuse.dot)
    eq = _method(lambda: detfuse.eq)
    erf = _method(lambda: detfuse.erf)
    exp = _method(lambda: detfuse.exp)
    exp2 = _method(lambda: detfuse.exp2)
    expm1 = _method(lambda: detfuse.expm1)
    flatten = _method(lambda: detfuse.flatten)
    floor = _method(lambda: detfuse.floor)
    floor_divide = _method(lambda: detfuse.floor_divide)
    fmod = _method(lambda: detfuse.fmod)
    frac = _method(lambda: detfuse.frac)
    gather = _method(lambda: detfuse.gather)
    ge = _method(lambda: detfuse.ge)
    gt = _method(lambda: detfuse.gt)
    hypot = _method(lambda: detfuse.hypot)
    index_add = _method(lambda: detfuse.index_add)
    index_copy = _method(lambda: detfuse.index_copy)
    index_fill = _method(lambda: detfuse.index_fill)
    index_put = _method(lambda: detfuse.index_put)
    index_select = _method(lambda: detfuse.index_select)
    isfinite = _method(lambda: detfuse.isfinite)
    isinf = _method(lambda: detfuse.isinf)
    isnan = _method(lambda: detfuse.isnan)
    le = _method(lambda: detfuse.le)
    lerp = _method(lambda: detfuse.lerp)
    log = _method(lambda: detfuse.log)
    log10 = _method(lambda: detfuse.log10)
    log1p = _method(lambda: detfuse.log1p)
    log2 = _method(lambda: detfuse.log2)
    log_softmax = _method(lambda: detfuse.log_softmax)
    logical_and = _method(lambda: detfuse.logical_and)
    logical_not = _method(lambda: detfuse.logical_not)
    logical_or = _method(lambda: detfuse.logical_or)
    logical_xor = _method(lambda: detfuse.logical_xor)
    logit = _method(lambda: detfuse.logit)
    logsumexp = _method(lambda: detfuse.logsumexp)
    lt = _method(lambda: detfuse.lt)
    masked_fill = _method(lambda: detfuse.masked_fill)
    masked_select = _method(lambda: detfuse.masked_select)
    matmul = _method(lambda: detfuse.matmul)
    max = _method(lambda: detfuse.max)
    maximum = _method(lambda: detfuse.maximum)
    mean = _method(lambda: detfuse.mean)
    min = _method(lambda: detfuse.min)
    minimum = _method(lambda: detfuse.minimum)
    mm = _method(lambda: detfuse.mm)
    movedim = _method(lambda: detfuse.movedim)
    mul = _method(lambda: detfuse.mul)
    mv = _method(lambda: detfuse.mv)
    nan_to_num = _method(lambda: detfuse.nan_to_num)
    narrow = _method(lambda: detfuse.narrow)
    ne = _method(lambda: detfuse.ne)
    neg = _method(lambda: detfuse.neg)
    nonzero = _method(lambda: detfuse.nonzero)
    norm = _method(lambda: detfuse.norm)
    outer = _method(lambda: detfuse.outer)
    pow = _method(lambda: detfuse.pow)
    prod = _method(lambda: detfuse.prod)
    rad2deg = _method(lambda: detfuse.rad2deg)
    reciprocal = _method(lambda: detfuse.reciprocal)
    relu = _method(lambda: detfuse.relu)
    remainder = _method(lambda: detfuse.remainder)
    repeat_interleave = _method(lambda: detfuse.repeat_interleave)
    roll = _method(lambda: detfuse.roll)
    round = _method(lambda: detfuse.round)
    rsqrt = _method(lambda: detfuse.rsqrt)
    scatter = _method(lambda: detfuse.scatter)
    scatter_add = _method(lambda: detfuse.scatter_add)
    scatter_reduce = _method(lambda: detfuse.scatter_reduce)
    select = _method(lambda: detfuse.select)
    sigmoid = _method(lambda: detfuse.sigmoid)
    sign = _method(lambda: detfuse.sign)
    sin = _method(lambda: detfuse.sin)
    softmax = _method(lambda: detfuse.softmax)
    sort = _method(lambda: detfuse.sort)
    split = _method(lambda: detfuse.split)
    sqrt = _method(lambda: detfuse.sqrt)
    square = _method(lambda: detfuse.square)
    squeeze = _method(lambda: detfuse.squeeze)
    std = _method(lambda: detfuse.std)
    sub = _method(lambda: detfuse.sub)
    sum = _method(lambda: detfuse.sum)
    t = _method(lambda: detfuse.t)
    take_along_dim = _method(lambda: detfuse.take_along_dim)
    tan = _method(lambda: detfuse.tan)
    tanh = _method(lambda: detfuse.tanh)
    topk = _method(lambda: detfuse.topk)
    transpose = _method(lambda: detfuse.transpose)
    tril = _method(lambda: detfuse.tril)
    triu = _method(lambda: detfuse.triu)
    trunc = _method(lambda: detfuse.trunc)
    unbind = _method(lambda: detfuse.unbind)
    unflatten = _method(lambda: detfuse.unflatten)
    unique = _method(lambda: detfuse.unique)
    unsqueeze = _method(lambda: detfuse.unsqueeze)
    var = _method(lambda: detfuse.var)

    # A type checker would take this to mean that any attribute exists.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name.endswith("_") and isinstance(vars(Tensor).get(name[:-1]), _Method):
                raise AttributeError(f"an Array cannot be changed in place: use {name[:-1]}")
            raise AttributeError(f"detfuse's tensors have no attribute {name!r}")

    def __getitem__(self, indices: Any) -> Self:
        return cast("Self", detfuse.index(self, indices))

    def __setitem__(self, indices: Any, value: Operand) -> None:
        raise TypeError(
            "an Array cannot be changed in place: build the result with index_put, where or cat"
        )

    def __len__(self) -> builtins.int:
        if self.ndim == 0:
            raise TypeError("a number or a 0-d tensor has no length")
        return builtins.int(self.shape[0])

    def __iter__(self) -> Iterator[Self]:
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
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__
