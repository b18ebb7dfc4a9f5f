"""What a fused function receives for an array, and for a list of arrays."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from detfuse import _core
from detfuse._arrays.array import Array
from detfuse._arrays.dtypes import CPU, Device, DType, device_numbered
from detfuse._arrays.interop import KINDS, is_array
from detfuse._arrays.op_table import OPS
from detfuse._arrays.tensor import Proxy, Tensor
from detfuse._guards.builder import Path
from detfuse._torch_support import torch_support
from detfuse.errors import DTypeError

from . import aliasing, strides
from .aliasing import VIEWS, Cell, Sharing, View
from .number_proxy import Number
from .tracer import ACTIVE, ProxyTypes, apply, tracer, unwrap, wrap


def _kind(dtype: str) -> int:
    return 2 if "float" in dtype else int(dtype != "bool")


def _augmented(name: str) -> Callable[[Traced, Any], Any]:
    def method(self: Traced, other: Any) -> Any:
        result = getattr(self, f"__{name}__")(other)
        return result if result is NotImplemented or self._is_immutable() else self._assign(result)

    return method


class Traced(Tensor, Proxy):
    """A tensor, an element or a loop index, while its function is traced."""

    _pretends_to_be: type | None = None

    def __init__(self, value: _core.Value) -> None:
        self._cell = Cell(value)
        self._tracer = tracer()
        self._twins: list[tuple[Traced, Cell]] = []
        """What may be this very tensor in eager mode, each with the view that tells if it is."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes tests of its type come out as they would without tracing."""
        if self._value.is_weak:
            return {"bool": bool, "int64": int}.get(self._value.dtype, float)
        # JAX's operators would take it for a real array, rather than leave the call to ours.
        if str(sys._getframe(1).f_globals.get("__name__")).startswith("jax."):
            return type(self)
        return self._pretends_to_be or type(self)

    @property
    def _value(self) -> _core.Value:
        """For its shape and type. Its elements may be out of date."""
        return self._cell.value

    def _shares(self, cell: Cell) -> bool | None:
        return strides.shares(self._tracer, cell, cell.view)

    def _unwrapped(self) -> _core.Value:
        aliasing.read(self._tracer, self._cell, self._shares)
        if self._cell.in_doubt and not self._tracer.modes.drops_gradients:
            aliasing.settle_doubt(self._tracer, self._cell, self._shares)
        return self._cell.value

    def _is_input(self, name: str, array: Any, path: Path | None, has_layout: bool = True) -> None:
        self._cell.input_name, self._cell.made_by = name, strides.Input(array, path, has_layout)
        self._tracer.inputs.append(self._cell.made_by)

    def _is_result(
        self, op: str, arguments: Sequence[Any], unwrapped: list[Any], item: int | None
    ) -> Any:
        if not self._value.is_tensor:
            return self
        operands = list(_cells_in(arguments))
        if op in ("to", "flatten") and operands and self._changes_nothing(op, unwrapped[0]):
            return as_proxy(arguments[0])
        parent = (
            operands[item or 0 if op == "meshgrid" else 0] if op in VIEWS and operands else None
        )
        if parent is None or not self._is_view(op, parent, operands, unwrapped):
            self._cell.made_by = strides.Computed(op, operands, type(self) is _TracedNumPy)
            return self
        detaches = op == "detach" or self._tracer.modes.drops_gradients
        return self._link(View(parent, VIEWS[op], op, unwrapped[1:], item, detaches))

    def _changes_nothing(self, op: str, before: _core.Value) -> bool:
        if (before.rank, before.dtype) != (self._value.rank, self._value.dtype):
            return False
        if op == "to":  # A record may be replayed with another type, which would need the cast.
            self._tracer.dtype(before)
        return True

    def _is_view(self, op: str, parent: Cell, operands: list[Any], unwrapped: list[Any]) -> bool:
        if op == "index":
            indices = [x for x in unwrapped[1] if isinstance(x, _core.Value) and x.is_tensor]
            return all(x.rank == 0 and x.dtype not in ("bool", "uint8") for x in indices)
        return op != "einsum" or len(operands) == 1

    def _link(self, view: View) -> Any:
        self._cell.made_by = view
        self._cell.link(view)
        return self

    def _alias(self, sharing: Sharing, order: Sequence[int] | None = None) -> Any:
        """What is either this very tensor in eager mode, or a copy. See `View` for `order`."""
        alias = type(self)(unwrap(self))._link(View(self._cell, sharing, order=order))
        watch = self._tracer.watch
        # The answer guards layouts, so it is worked out only for code that may ask with `is`.
        may_ask = watch is not None and watch.tests_identity
        if may_ask and sharing is Sharing.IF_CONTIGUOUS and self._shares(alias._cell):
            return self
        alias._cell.in_doubt = self._may_keep_gradient()
        self._twins.append((alias, alias._cell))
        alias._twins.append((self, alias._cell))
        return alias

    def _may_keep_gradient(self) -> bool:
        """Whether gradients are off, but this tensor may have one."""
        return self._tracer.modes.is_dropping(unwrap(self)) or self._cell.in_doubt

    def _is_immutable(self) -> bool:
        """Whether `+=` binds the name anew, as it does for a number."""
        return self._tracer.open_bodies > 0 or not self._value.is_tensor

    def _assign(self, result: Any) -> Any:
        """Writes `result`, which may not be of a higher kind, as floats are to integers."""
        if self._tracer.open_bodies > 0:
            self._tracer.refuse("the body of a loop cannot write to a tensor: return the element")
        self._tracer.writes += 1
        own, value = self._value, unwrap(result)
        if value.dtype != own.dtype or not self._gives_type_to(result):
            # A record may be replayed with other types, which would need another cast.
            self._tracer.dtype(own)
            self._tracer.dtype(value)
        if value.dtype != own.dtype:
            if _kind(value.dtype) > _kind(own.dtype):
                raise DTypeError(f"a result of type {value.dtype} cannot be written to {own.dtype}")
            value = self._tracer.apply("to", [value, own.dtype])
        aliasing.require_shape(self._tracer, value, own)
        aliasing.write(self._tracer, self._cell, value, self._shares)
        return self

    def _gives_type_to(self, result: Any) -> bool:
        """Whether no other tensor has a say in the type of `result`."""
        made = result._cell.made_by if isinstance(result, Traced) else None
        if not isinstance(made, strides.Computed):
            return False
        deciding = made.operands[:1] if made.op == "index_put" else made.operands
        return len(deciding) == 1 and deciding[0] is self._cell

    def _rearranged(self, rearrange: Callable[[Any], Any], keeps_gradient: bool = False) -> Any:
        """For an op such as `unsqueeze_`, which makes this tensor a view of what it was.

        With `keeps_gradient`, autograd misses the change if gradients are off.
        """
        is_unseen = keeps_gradient and self._may_keep_gradient()
        cell = rearrange(self)._cell
        if is_unseen:
            cell.in_doubt = True
        self._becomes(cell)
        return self

    def _becomes(self, cell: Cell | None) -> None:
        """Along with its twins. None stands for a change that may or may not have reached it."""
        if self._cell.input_name is not None:
            self._tracer.refuse(f"it changes the shape of {self._cell.input_name}, an input")
        self._cell = cell or aliasing.lost(self._value)
        twins, self._twins = self._twins, []
        for twin, link in twins:
            twin._twins = [entry for entry in twin._twins if entry[1] is not link]
            shared = strides.shares(self._tracer, link, link.made_by)
            if shared is not False:
                twin._becomes(cell if shared else None)
                self._twins.append((twin, link))
                twin._twins.append((self, link))

    @property
    def shape(self) -> tuple[Any, ...]:
        if self._tracer is not tracer():
            unwrap(self)
        return aliasing.shape_of(self._tracer, self._value)

    @property
    def ndim(self) -> int:
        return self._value.rank

    @property
    def dtype(self) -> DType:
        return DType(self._tracer.dtype(self._value))

    @property
    def device(self) -> Device:
        return device_numbered(CPU if self._tracer.device is None else self._tracer.device)

    def view(self, *shape: Any) -> Any:
        """`reshape`, for a result that is sure to share this tensor's memory."""
        result = Tensor.reshape(self, *shape)
        view = result._cell.view
        return result if view is None else result._link(view._replace(sharing=Sharing.ALWAYS))

    def __pos__(self) -> Any:
        return self

    def contiguous(self) -> Any:
        """The same elements. As in PyTorch, they are a copy unless this tensor is row-major."""
        return self._alias(Sharing.IF_CONTIGUOUS)

    def is_contiguous(self) -> bool:
        """Whether this tensor would be row-major in eager mode. The answer is guarded."""
        return bool(self._known(strides.is_contiguous(self._tracer, self._cell)))

    def stride(self, dim: int | None = None) -> Any:
        """The strides that this tensor would have in eager mode, but for axes of size 1."""
        found = self._known(strides.strides_of(self._tracer, self._cell))
        return found if dim is None else found[dim]

    def _known(self, answer: Any) -> Any:
        if answer is None:
            self._tracer.refuse("the strides that this tensor would have in eager mode are unknown")
        return answer

    def copy_(self, src: Any, non_blocking: bool = False) -> Any:
        """Writes `src`, which broadcasts."""
        self[...] = src
        return self

    def fill_(self, value: Any) -> Any:
        """Writes one number everywhere."""
        return self.copy_(value)

    def zero_(self) -> Any:
        """Writes zeros."""
        return self.copy_(0)

    def detach_(self) -> Any:
        """`detach`, in place."""
        if "float" in self._value.dtype:
            aliasing.doubt_views(self._cell, self._shares)
        return self._rearranged(OPS.detach, keeps_gradient=self._tracer.modes.is_inferring)

    def __setitem__(self, indices: Any, value: Any) -> None:
        if isinstance(value, list | tuple):
            value = OPS.tensor(value, dtype=self.dtype)
        elif isinstance(value, Traced) or (
            not isinstance(value, Number) and is_array(KINDS[type(value)])
        ):
            value = OPS.to(value, self.dtype)
        entries = indices if isinstance(indices, tuple) else (indices,)
        self._assign(OPS.index_put(self, entries, value))

    def __getattr__(self, name: str) -> Any:
        plain = name.removesuffix("_")
        if name.startswith("_") or plain == name or not hasattr(Tensor, plain):
            raise AttributeError(f"detfuse's tensors have no attribute {name!r}")
        return functools.partial(in_place, getattr(type(self), plain), plain, self)

    def _data(self) -> Any:
        """The real array, for Python to read."""
        value = unwrap(self)
        if id(value) in self._tracer.recipes:
            return self._tracer.recipes[id(value)]()
        if value.is_uniform and value.example() is not None:
            return np.asarray(self._tracer.number(value))
        if self._tracer.can_read_data():
            return self._tracer.reader.data_of(value)
        self._tracer.refuse(
            "Python cannot branch on, or take a number or text from, a tensor's data or a loop "
            "index here. Use where, or detfuse's reduce or fold"
        )

    def _needs_data(self) -> bool:
        value, active = unwrap(self), self._tracer
        is_known = id(value) in active.recipes or (value.is_uniform and value.example() is not None)
        return not is_known and active.can_read_data()

    def _as_numpy(self, array: Any) -> Any:
        """`array` is a copy, where eager mode's shares the tensor's memory: neither may change."""
        if self._tracer.watch is not None:
            self._tracer.watch.effects.keep_array(array, "a NumPy view of a tensor")
            self._tracer.shown.append((self, unwrap(self)))
        return array

    def item(self) -> Any:
        """The Python number. Only PyTorch code can take one that depends on data."""
        if self._needs_data():
            return self._tracer.reader.item_of(unwrap(self))
        return self._data().item()

    def tolist(self) -> Any:
        """The elements as Python's numbers, likewise."""
        if self.ndim == 0:
            return self.item()
        return self._data().tolist()

    def __bool__(self) -> bool:
        if self._needs_data():
            return bool(self._tracer.reader.truth_of(unwrap(self)))
        return bool(self._data())

    def __int__(self) -> int:
        return int(self._data())

    def __index__(self) -> int:
        return operator.index(self._data())

    def __float__(self) -> float:
        return float(self._data())

    def __hash__(self) -> int:
        return id(self)

    def __floor__(self) -> Any:
        return apply("to_integer", apply("floor", self))

    def __ceil__(self) -> Any:
        return apply("to_integer", apply("ceil", self))

    def __trunc__(self) -> Any:
        return apply("to_integer", self)

    def __round__(self, digits: int | None = None) -> Any:
        return (
            apply("to_integer", apply("round", self))
            if digits is None
            else round(self.item(), digits)
        )

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __copy__(self) -> Any:
        return type(self)(unwrap(self))._link(View(self._cell, Sharing.UNKNOWN))

    def __deepcopy__(self, memo: Any) -> Any:
        return self.detach().clone()

    def __format__(self, spec: str) -> str:
        return format(self._data(), spec)

    def __str__(self) -> str:
        return str(self._data())

    def __repr__(self) -> str:
        is_live = self._tracer is ACTIVE.get()
        if is_live and self._tracer.can_read_data():
            return repr(self._data())
        return f"<traced {self._value.dtype} tensor of rank {self._value.rank}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if id(unwrap(self)) in self._tracer.recipes or self._tracer.can_read_data():
            return self._as_numpy(np.asarray(self._data(), dtype))
        raise TypeError(
            "NumPy cannot work on a traced value. Use detfuse's functions, and index a captured "
            "array as detfuse.asarray(array)[...]"
        )

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return torch_support().dispatch(function, args, kwargs or {})

    __iadd__, __isub__, __imul__ = _augmented("add"), _augmented("sub"), _augmented("mul")
    __itruediv__, __ifloordiv__ = _augmented("truediv"), _augmented("floordiv")
    __imod__, __ipow__ = _augmented("mod"), _augmented("pow")
    __iand__, __ior__, __ixor__ = _augmented("and"), _augmented("or"), _augmented("xor")
    __ilshift__, __irshift__ = _augmented("lshift"), _augmented("rshift")


_REARRANGEMENTS = ("squeeze", "unsqueeze", "transpose", "t", "swapaxes", "swapdims")


def in_place(
    function: Callable[..., Any], name: str, target: Any, *args: Any, **kwargs: Any
) -> Any:
    """The in-place form of `function`, the op of that `name`."""
    if name in _REARRANGEMENTS:
        return target._rearranged(lambda x: function(x, *args, **kwargs), keeps_gradient=True)
    return target._assign(function(target, *args, **kwargs))


def _cells_in(arguments: Sequence[Any]) -> Iterator[Cell | None]:
    for argument in arguments:
        if isinstance(argument, Traced):
            if argument._value.is_tensor:
                yield argument._cell
        elif isinstance(argument, TracedList):
            yield None
        elif isinstance(argument, list | tuple):
            yield from _cells_in(argument)
        elif not isinstance(argument, Proxy) and hasattr(argument, "__dlpack__"):
            yield tracer().capture(argument)._cell


class _Count(Number):
    """`x.size` is the number of elements in NumPy, and a method in PyTorch. This is both."""

    def __init__(self, value: _core.Value, method: Callable[..., Any]) -> None:
        self._tracer, self._method = tracer(), method
        self._find_value = value

    @functools.cached_property
    def _value(self) -> _core.Value:  # type: ignore[override]
        sizes = self._tracer.apply("shape", [self._find_value])
        one = self._tracer.apply("add", [1, 0])
        return functools.reduce(lambda a, b: self._tracer.apply("mul", [a, b]), sizes, one)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._method(*args, **kwargs)


def _spread(name: str) -> Any:
    def method(self: Traced, *args: Any, **kwargs: Any) -> Any:
        says_which = any(isinstance(x, bool) for x in args) or {"correction", "unbiased"} & {
            *kwargs
        }
        if not says_which:
            self._tracer.refuse(
                f"x.{name}() divides by n in NumPy, but by n - 1 in PyTorch. Say which: "
                f"df.{name}(x, correction=0) is NumPy's"
            )
        return getattr(OPS, name)(self, *args, **kwargs)

    return method


class _TracedLikeNumPy(Traced):
    """It refuses the methods that would quietly give other numbers than its own library's."""

    std, var = _spread("std"), _spread("var")


class _TracedNumPy(_TracedLikeNumPy):
    """It has PyTorch's methods, but shares memory where a NumPy array would."""

    _pretends_to_be = np.ndarray

    @property
    def size(self) -> Any:
        return _Count(self._value, super().size)

    def _is_view(self, op: str, parent: Cell, operands: list[Any], unwrapped: list[Any]) -> bool:
        is_element = op in ("index", "select", "unbind") and self._value.rank == 0
        is_of_scalar = parent.value.rank == 0 and isinstance(parent.made_by, strides.Computed)
        return not (op == "flatten" or is_element or is_of_scalar) and super()._is_view(
            op, parent, operands, unwrapped
        )

    def _changes_nothing(self, op: str, before: _core.Value) -> bool:
        return op != "flatten" and super()._changes_nothing(op, before)

    def __pos__(self) -> Any:
        return self.clone()

    def _is_immutable(self) -> bool:
        return super()._is_immutable() or (self.ndim == 0 and self._cell.input_name is None)


class _TracedArray(Traced):
    _pretends_to_be = Array


PLAIN = ProxyTypes(Traced, Number, Number, Traced, Number)
NUMPY = PLAIN._replace(tensor=_TracedNumPy)
LIKE_NUMPY = PLAIN._replace(tensor=_TracedLikeNumPy)
OWN = PLAIN._replace(tensor=_TracedArray)


class NeedItems(BaseException):
    """Ends a trace that asks a list for its items, so that the next one can declare each.

    It is no Exception, since the traced function must not catch it by accident.
    """

    def __init__(self, leaf: int) -> None:
        self.leaf = leaf


class TracedList(Sequence[Any], Proxy):
    """A list argument whose arrays have one rank and type, while its function is traced.

    Passed whole to an op, it is a table that kernels read at run time, so its length is free.
    """

    def __init__(self, handle: _core.List, leaf: int) -> None:
        self.handle = handle
        self._leaf = leaf
        self._tracer = tracer()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def _unwrapped(self) -> _core.List:
        return self.handle

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return int(apply("length", self))

    def _need_items(self, *_: Any) -> NoReturn:
        unwrap(self)
        raise NeedItems(self._leaf)

    @classmethod
    def __torch_function__(cls, *call: Any) -> Any:
        return Traced.__torch_function__(*call)

    # The next trace receives a real list, so all that only a real list can do leads to it.
    __getitem__ = __setitem__ = __delitem__ = __iter__ = __reversed__ = _need_items
    __add__ = __radd__ = __iadd__ = __mul__ = __rmul__ = __eq__ = __reduce_ex__ = _need_items
    append = clear = copy = extend = insert = pop = remove = reverse = sort = _need_items
    __hash__ = object.__hash__


def as_proxy(array: Any) -> Any:
    """An array of any library as a traced tensor, and a number or a proxy as it is."""
    if isinstance(array, Proxy):
        return array
    return tracer().capture(array) if is_array(KINDS[type(array)]) else wrap(unwrap(array))
