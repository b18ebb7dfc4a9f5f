"""`Fused` as a type checker sees it: a call gives arrays where the function returns tensors."""

from typing import Any, Generic, TypeVar, overload

from typing_extensions import Self

from detfuse._arrays.signatures import ArrayT
from detfuse._arrays.tensor import Tensor

from .fused import Fused, Padded

_Result_co = TypeVar("_Result_co", covariant=True)

class TypedFused(Fused, Generic[_Result_co]):
    @overload
    def __call__(
        self: TypedFused[Tensor], first: ArrayT, /, *args: Any, **kwargs: Any
    ) -> ArrayT: ...
    @overload
    def __call__(
        self: TypedFused[tuple[Tensor, ...]], first: ArrayT, /, *args: Any, **kwargs: Any
    ) -> tuple[ArrayT, ...]: ...
    @overload
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...

class PaddedFused(Fused):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Padded: ...
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...
