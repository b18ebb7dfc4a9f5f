"""The methods and operators that traced tensors and arrays share."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar, cast, overload

from detfuse.errors import ShapeError

from .dtypes import Device, DeviceLike, DType, DTypeLike, Operand, is_device
from .op_table import OPS
from .signatures import AnyArray, ArrayLike

if TYPE_CHECKING:
    from typing_extensions import Self

_Function = TypeVar("_Function")
_Tensor = TypeVar("_Tensor", bound="Tensor")
_Sizes: TypeAlias = int | Sequence[int]


class Proxy:
    """The base of all that a function sees in place of a real value while it is traced."""

    __slots__ = ()
    _tracer: Any

    def _unwrapped(self) -> Any:
        """What the graph has for it."""
        raise NotImplementedError

    def _subclass(self) -> tuple[Any, dict[str, Any]] | None:
        """The subclass of `torch.Tensor` that it is to be returned as, with its attributes."""
        return None

    def _is_result(
        self, op: str, arguments: Sequence[Any], unwrapped: list[Any], item: int | None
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
    return lambda self: getattr(OPS, name)(self)


def _binary(name: str, reflected: bool = False) -> Callable[[_Tensor, ArrayLike], _Tensor]:
    def operator(self: Tensor, other: Operand) -> Any:
        # Python then does what it would for a number, as in `[x] * n` or `n == "auto"`.
        if other is None or isinstance(other, str | tuple | list):
            return NotImplemented
        return getattr(OPS, name)(*((other, self) if reflected else (self, other)))

    return operator


def _reflected(name: str) -> Callable[[_Tensor, ArrayLike], _Tensor]:
    return _binary(name, reflected=True)


def _cast(dtype: DType) -> Callable[[_Tensor], _Tensor]:
    def method(self: Any) -> Any:
        return OPS.to(self, dtype)

    method.__doc__ = f"Casts to {dtype.value}."
    return method


class Tensor:
    """What a fused function receives for an array, and the base of `Array`.

    Methods and operators follow `torch.Tensor`'s, and most functions of `detfuse` are methods too.
    Only a traced tensor can be changed in place. `isinstance`, `type`, `dtype`, `device` and
    `shape` answer as the caller's own array would, except that the `dtype` of an array that is not
    PyTorch's is a `DType`, unless the function uses `torch`.

    Differences from NumPy:
        - `x.max(1)`, `x.min(1)` and `x.sort()` give values and indices, and `sort` leaves `x` as it
          is. Use `amax`, `amin` and `sort().values`.
        - `x.repeat(2, 1)` tiles the whole array. Use `repeat_interleave`.
        - `x.transpose(0, 1)` swaps two axes. Use `permute`.
        - `x.nonzero()` gives one array, [N, rank]. Use `nonzero().unbind(1)`.
        - Integers with `/`, a Python float or a float32 array give float32. Call `double()` first.
        - For the arrays of NumPy, CuPy and JAX, `x.std()` and `x.var()` raise `ArgumentError`
          unless the call has `correction` or `unbiased`. NumPy's meaning is `correction=0`.
    """

    __slots__ = ()
    # NumPy then leaves `array + tensor` to our reflected operator.
    __array_priority__ = 1000

    @property
    def shape(self) -> tuple[builtins.int, ...]:
        """While a function is traced, a size is a proxy that works as an int does."""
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
        return cast("Self", OPS.transpose(self, -2, -1))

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
            raise ShapeError(f"size: there is no axis {dim:d} among {self.ndim}")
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
        return OPS.asarray(self, dtype=dtype, device=device)

    def type_as(self, other: Operand) -> Self:
        """Casts to the type of `other`."""
        return cast("Self", OPS.to(self, other.dtype))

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
        return cast("Self", OPS.permute(self, sizes_of(dims)))

    def flip(self, *axes: _Sizes, dims: _Sizes | None = None) -> Self:
        """`detfuse.flip`, with the axes one by one or as a sequence."""
        return cast("Self", OPS.flip(self, sizes_of(axes) if dims is None else dims))

    def reshape(self, *shape: _Sizes) -> Self:
        """`detfuse.reshape`, with the sizes one by one or as a sequence."""
        return cast("Self", OPS.reshape(self, sizes_of(shape)))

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
        return cast("Self", OPS.clone(self))

    def tile(self, *dims: _Sizes) -> Self:
        """`detfuse.tile`, with the counts one by one or as a sequence."""
        return cast("Self", OPS.tile(self, sizes_of(dims)))

    def expand(self, *sizes: _Sizes) -> Self:
        """`detfuse.broadcast_to`, with the sizes one by one or as a sequence."""
        return cast("Self", OPS.broadcast_to(self, sizes_of(sizes)))

    def expand_as(self, other: Operand) -> Self:
        """`expand` to the shape of `other`."""
        return self.expand(other.shape)

    def repeat(self, *repeats: _Sizes) -> Self:
        """`detfuse.repeat`, with the counts one by one or as a sequence."""
        return cast("Self", OPS.repeat(self, sizes_of(repeats)))

    def where(self, condition: AnyArray | builtins.bool, other: ArrayLike) -> Self:
        """`detfuse.where(condition, self, other)`."""
        return cast("Self", OPS.where(condition, self, other))

    def new_full(
        self, size: Sequence[builtins.int], fill_value: ArrayLike, *, dtype: DTypeLike = None
    ) -> Any:
        """`detfuse.full` on this tensor's device, and by default of its type."""
        return OPS.full(size, fill_value, dtype=dtype or self.dtype, device=self.device)

    def new_zeros(self, *size: _Sizes, dtype: DTypeLike = None) -> Any:
        """`new_full` with 0."""
        return self.new_full(sizes_of(size), 0, dtype=dtype)

    def new_ones(self, *size: _Sizes, dtype: DTypeLike = None) -> Any:
        """`new_full` with 1."""
        return self.new_full(sizes_of(size), 1, dtype=dtype)

    new_empty = new_zeros

    def new_tensor(self, data: Any, *, dtype: DTypeLike = None) -> Any:
        """`detfuse.tensor` on this tensor's device, and by default of its type."""
        return OPS.tensor(data, dtype=dtype or self.dtype, device=self.device)

    abs = _method(lambda: OPS.abs)
    acos = _method(lambda: OPS.acos)
    add = _method(lambda: OPS.add)
    addcdiv = _method(lambda: OPS.addcdiv)
    addcmul = _method(lambda: OPS.addcmul)
    all = _method(lambda: OPS.all)
    amax = _method(lambda: OPS.amax)
    amin = _method(lambda: OPS.amin)
    aminmax = _method(lambda: OPS.aminmax)
    any = _method(lambda: OPS.any)
    argmax = _method(lambda: OPS.argmax)
    argmin = _method(lambda: OPS.argmin)
    argsort = _method(lambda: OPS.argsort)
    asin = _method(lambda: OPS.asin)
    atan = _method(lambda: OPS.atan)
    atan2 = _method(lambda: OPS.atan2)
    bitwise_and = _method(lambda: OPS.bitwise_and)
    bitwise_left_shift = _method(lambda: OPS.bitwise_left_shift)
    bitwise_not = _method(lambda: OPS.bitwise_not)
    bitwise_or = _method(lambda: OPS.bitwise_or)
    bitwise_right_shift = _method(lambda: OPS.bitwise_right_shift)
    bitwise_xor = _method(lambda: OPS.bitwise_xor)
    bmm = _method(lambda: OPS.bmm)
    broadcast_to = _method(lambda: OPS.broadcast_to)
    ceil = _method(lambda: OPS.ceil)
    chunk = _method(lambda: OPS.chunk)
    clamp = _method(lambda: OPS.clamp)
    clamp_max = _method(lambda: OPS.clamp_max)
    clamp_min = _method(lambda: OPS.clamp_min)
    clip = _method(lambda: OPS.clamp)
    clone = _method(lambda: OPS.clone)
    copysign = _method(lambda: OPS.copysign)
    cos = _method(lambda: OPS.cos)
    count_nonzero = _method(lambda: OPS.count_nonzero)
    cross = _method(lambda: OPS.cross)
    cumsum = _method(lambda: OPS.cumsum)
    deg2rad = _method(lambda: OPS.deg2rad)
    detach = _method(lambda: OPS.detach)
    diff = _method(lambda: OPS.diff)
    div = _method(lambda: OPS.div)
    dot = _method(lambda: OPS.dot)
    eq = _method(lambda: OPS.eq)
    erf = _method(lambda: OPS.erf)
    exp = _method(lambda: OPS.exp)
    exp2 = _method(lambda: OPS.exp2)
    expm1 = _method(lambda: OPS.expm1)
    flatten = _method(lambda: OPS.flatten)
    floor = _method(lambda: OPS.floor)
    floor_divide = _method(lambda: OPS.floor_divide)
    fmod = _method(lambda: OPS.fmod)
    frac = _method(lambda: OPS.frac)
    gather = _method(lambda: OPS.gather)
    ge = _method(lambda: OPS.ge)
    gt = _method(lambda: OPS.gt)
    hypot = _method(lambda: OPS.hypot)
    index_add = _method(lambda: OPS.index_add)
    index_copy = _method(lambda: OPS.index_copy)
    index_fill = _method(lambda: OPS.index_fill)
    index_put = _method(lambda: OPS.index_put)
    index_select = _method(lambda: OPS.index_select)
    isfinite = _method(lambda: OPS.isfinite)
    isinf = _method(lambda: OPS.isinf)
    isnan = _method(lambda: OPS.isnan)
    le = _method(lambda: OPS.le)
    lerp = _method(lambda: OPS.lerp)
    log = _method(lambda: OPS.log)
    log10 = _method(lambda: OPS.log10)
    log1p = _method(lambda: OPS.log1p)
    log2 = _method(lambda: OPS.log2)
    log_softmax = _method(lambda: OPS.log_softmax)
    logical_and = _method(lambda: OPS.logical_and)
    logical_not = _method(lambda: OPS.logical_not)
    logical_or = _method(lambda: OPS.logical_or)
    logical_xor = _method(lambda: OPS.logical_xor)
    logit = _method(lambda: OPS.logit)
    logsumexp = _method(lambda: OPS.logsumexp)
    lt = _method(lambda: OPS.lt)
    masked_fill = _method(lambda: OPS.masked_fill)
    masked_select = _method(lambda: OPS.masked_select)
    matmul = _method(lambda: OPS.matmul)
    max = _method(lambda: OPS.max)
    maximum = _method(lambda: OPS.maximum)
    mean = _method(lambda: OPS.mean)
    min = _method(lambda: OPS.min)
    minimum = _method(lambda: OPS.minimum)
    mm = _method(lambda: OPS.mm)
    movedim = _method(lambda: OPS.movedim)
    mul = _method(lambda: OPS.mul)
    mv = _method(lambda: OPS.mv)
    nan_to_num = _method(lambda: OPS.nan_to_num)
    narrow = _method(lambda: OPS.narrow)
    ne = _method(lambda: OPS.ne)
    neg = _method(lambda: OPS.neg)
    nonzero = _method(lambda: OPS.nonzero)
    norm = _method(lambda: OPS.norm)
    outer = _method(lambda: OPS.outer)
    pow = _method(lambda: OPS.pow)
    prod = _method(lambda: OPS.prod)
    rad2deg = _method(lambda: OPS.rad2deg)
    reciprocal = _method(lambda: OPS.reciprocal)
    relu = _method(lambda: OPS.relu)
    remainder = _method(lambda: OPS.remainder)
    repeat_interleave = _method(lambda: OPS.repeat_interleave)
    roll = _method(lambda: OPS.roll)
    round = _method(lambda: OPS.round)
    rsqrt = _method(lambda: OPS.rsqrt)
    scatter = _method(lambda: OPS.scatter)
    scatter_add = _method(lambda: OPS.scatter_add)
    scatter_reduce = _method(lambda: OPS.scatter_reduce)
    select = _method(lambda: OPS.select)
    sigmoid = _method(lambda: OPS.sigmoid)
    sign = _method(lambda: OPS.sign)
    sin = _method(lambda: OPS.sin)
    softmax = _method(lambda: OPS.softmax)
    sort = _method(lambda: OPS.sort)
    split = _method(lambda: OPS.split)
    sqrt = _method(lambda: OPS.sqrt)
    square = _method(lambda: OPS.square)
    squeeze = _method(lambda: OPS.squeeze)
    std = _method(lambda: OPS.std)
    sub = _method(lambda: OPS.sub)
    sum = _method(lambda: OPS.sum)
    t = _method(lambda: OPS.t)
    take_along_dim = _method(lambda: OPS.take_along_dim)
    tan = _method(lambda: OPS.tan)
    tanh = _method(lambda: OPS.tanh)
    topk = _method(lambda: OPS.topk)
    transpose = _method(lambda: OPS.transpose)
    tril = _method(lambda: OPS.tril)
    triu = _method(lambda: OPS.triu)
    trunc = _method(lambda: OPS.trunc)
    unbind = _method(lambda: OPS.unbind)
    unflatten = _method(lambda: OPS.unflatten)
    unique = _method(lambda: OPS.unique)
    unsqueeze = _method(lambda: OPS.unsqueeze)
    var = _method(lambda: OPS.var)

    # A type checker would take this to mean that any attribute exists.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name.endswith("_") and isinstance(vars(Tensor).get(name[:-1]), _Method):
                raise AttributeError(f"an Array cannot be changed in place: use {name[:-1]}")
            raise AttributeError(f"detfuse's tensors have no attribute {name!r}")

    def __getitem__(self, indices: Any) -> Self:
        return cast("Self", OPS.index(self, indices))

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
