from typing import Any, Protocol, TypeAlias, TypeVar
from typing import NamedTuple as NamedTuple

import jax
import numpy as np
import torch
from numpy.typing import NDArray

from .array import Array
from .tensor import Tensor

class SupportsDLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...

AnyArray: TypeAlias = SupportsDLPack | Tensor
ArrayLike: TypeAlias = AnyArray | float | np.generic

# A checker takes the last of the narrowest that fit. So the catch-all comes first, and then the
# libraries that are Any where they are not installed. With a bound in place of this list, a result
# would seem to have its argument's element type.
ArrayT = TypeVar("ArrayT", Any, jax.Array, torch.Tensor, NDArray[Any], Tensor, Array)
