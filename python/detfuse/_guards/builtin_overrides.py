"""Forms of `type` and `len` that know proxies, since Python gives those two no usable hook.

While a function is traced, they are lent to the globals of each module whose code names them. On
anything else they do what the real ones do, so other threads may use them too.
"""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from detfuse._arrays.tensor import Proxy, Tensor


class _TypeOfProxies(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        is_proxy = len(args) == 1 and isinstance(args[0], Proxy | tuple)
        found = args[0].__class__ if is_proxy else type(*args, **kwargs)
        return cls if found is type else found

    def __instancecheck__(cls, item: Any) -> bool:
        return isinstance(item, type)


class _Type(metaclass=_TypeOfProxies):
    """Makes `type(size) is int` hold."""


def _len(item: Any, /) -> Any:
    """A tensor's length stays traced, where the real `len` must give a plain integer."""
    return item.shape[0] if issubclass(type(item), Tensor) and item.ndim > 0 else len(item)


LENT: dict[str, Any] = {"type": _Type, "len": _len}

_lenders: collections.Counter[tuple[int, str]] = collections.Counter()
_lock = threading.Lock()


@contextlib.contextmanager
def lent(members: dict[str, Any], name: str) -> Iterator[None]:
    """A global of that name that the module has itself stays as it is."""
    if members.get(name, LENT[name]) is not LENT[name]:
        yield
        return
    key = id(members), name
    with _lock:
        _lenders[key] += 1
        members[name] = LENT[name]
    try:
        yield
    finally:
        with _lock:
            _lenders[key] -= 1
            if _lenders[key] == 0:
                del _lenders[key], members[name]
