"""What the signatures of ops are written in. At run time, these mean nothing."""

from __future__ import annotations

import sys
import typing
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

__all__ = ["AnyArray", "ArrayLike", "ArrayT", "NamedTuple"]


class SupportsDLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


if TYPE_CHECKING:
    import jax
    import torch

    from ._array import Array
    from ._tensor import Tensor

    AnyArray: TypeAlias = SupportsDLPack | Tensor
    # A checker takes the last of the narrowest that fit. So the catch-all comes first, and then the
    # libraries that are Any where they are not installed. With a bound in place of this list, a
    # result would seem to have its argument's element type.
    ArrayT = TypeVar("ArrayT", Any, jax.Array, torch.Tensor, NDArray[Any], Tensor, Array)
    """An op's first array, whose library its results have."""
else:
    AnyArray = SupportsDLPack
    ArrayT = TypeVar("ArrayT")

ArrayLike: TypeAlias = AnyArray | float | np.generic

if TYPE_CHECKING or sys.version_info >= (3, 11):
    from typing import NamedTuple
else:

    class _GenericNamedTuple:
        """Python 3.10's refuses to have `Generic` beside it."""

        def __mro_entries__(self, bases):
            return typing.NamedTuple.__mro_entries__((typing.NamedTuple,))

    NamedTuple = _GenericNamedTuple()
