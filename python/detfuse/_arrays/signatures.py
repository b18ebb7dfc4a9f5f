"""The types that ops' signatures are written in. signatures.pyi has their full definitions."""

from __future__ import annotations

import sys
import typing
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

__all__ = ["AnyArray", "ArrayLike", "ArrayT", "NamedTuple"]


class SupportsDLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


AnyArray = SupportsDLPack
ArrayT = TypeVar("ArrayT")
"""An op's first array, whose library its results have."""

ArrayLike: TypeAlias = AnyArray | float | np.generic

if sys.version_info >= (3, 11):
    from typing import NamedTuple
else:

    class _GenericNamedTuple:
        """Python 3.10's refuses to have `Generic` beside it."""

        def __mro_entries__(self, bases):
            return typing.NamedTuple.__mro_entries__((typing.NamedTuple,))

    NamedTuple = _GenericNamedTuple()
