"""Ops that rearrange and join elements. Fused, they copy nothing; on arrays, they make new ones."""

from __future__ import annotations

from collections.abc import Sequence

from ._fuse import op
from ._tensor import sizes_of
from ._tracing import TracedList, apply
from ._typing import ArrayT

__all__ = [
    "broadcast_to", "cat", "chunk", "concat", "flatten", "flip", "meshgrid", "narrow", "permute",
    "repeat", "reshape", "select", "split", "squeeze", "stack", "transpose", "unbind", "unsqueeze",
]  # fmt: skip


@op
def permute(input: ArrayT, dims: Sequence[int]) -> ArrayT:
    """`torch.permute`: [H, W, C] with `dims` (2, 0, 1) gives [C, H, W]."""
    return apply("permute", input, dims)


@op
def transpose(input: ArrayT, dim0: int, dim1: int) -> ArrayT:
    """`torch.transpose`: [A, B, C] with axes 0 and 2 gives [C, B, A]."""
    return apply("transpose", input, dim0, dim1)


@op
def flip(input: ArrayT, dims: int | Sequence[int]) -> ArrayT:
    """`torch.flip`: reverses [...] along `dims`, and keeps its shape."""
    return apply("flip", input, dims)


@op
def reshape(input: ArrayT, shape: Sequence[int]) -> ArrayT:
    """`torch.reshape`: the elements in row-major order, as [*shape]. One size may be -1."""
    return apply("reshape", input, shape)


@op
def flatten(input: ArrayT, start_dim: int = 0, end_dim: int = -1) -> ArrayT:
    """`torch.flatten`: [A, B, C, D] from axis 1 to axis 2 gives [A, B C, D]."""
    return apply("flatten", input, start_dim, end_dim)


@op
def unsqueeze(input: ArrayT, dim: int) -> ArrayT:
    """`torch.unsqueeze`: [A, B] with `dim` 1 gives [A, 1, B]."""
    return apply("unsqueeze", input, dim)


@op
def squeeze(input: ArrayT, dim: int | Sequence[int] | None = None) -> ArrayT:
    """`torch.squeeze`: [A, 1, B] gives [A, B].

    The trace holds for calls in which the same axes have size 1.
    """
    return apply("squeeze", input, dim)


@op
def broadcast_to(input: ArrayT, size: Sequence[int]) -> ArrayT:
    """`torch.Tensor.expand`: stretches axes of size 1, to give [*size]. -1 keeps a size."""
    return apply("expand", input, size)


@op
def repeat(input: ArrayT, repeats: Sequence[int]) -> ArrayT:
    """`torch.Tensor.repeat`: [A, B] with `repeats` (2, 3) gives [2 A, 3 B]."""
    return apply("repeat", input, repeats)


@op
def meshgrid(*tensors: ArrayT, indexing: str = "ij") -> tuple[ArrayT, ...]:
    """`torch.meshgrid`: [A] and [B] give two of [A, B], or with `indexing` "xy" of [B, A]."""
    return tuple(apply("meshgrid", sizes_of(tensors), indexing))


@op
def narrow(input: ArrayT, dim: int, start: int, length: int) -> ArrayT:
    """`torch.narrow`: [..., N, ...], with N at `dim`, gives [..., length, ...]."""
    return apply("narrow", input, dim, start, length)


@op
def select(input: ArrayT, dim: int, index: int) -> ArrayT:
    """`torch.select`: [A, N, B] with `dim` 1 gives the slice [A, B] at `index`."""
    return apply("select", input, dim, index)


@op
def unbind(input: ArrayT, dim: int = 0) -> tuple[ArrayT, ...]:
    """`torch.unbind`: [A, N, B] with `dim` 1 gives N of [A, B].

    The trace holds for that number of pieces, as with `split` and `chunk`.
    """
    return tuple(apply("unbind", input, dim))


@op
def split(
    tensor: ArrayT, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[ArrayT, ...]:
    """`torch.split`: [..., N, ...] gives pieces [..., Ni, ...] of one size, or of those listed."""
    name = "split_with_sizes" if isinstance(split_size_or_sections, list | tuple) else "split"
    return tuple(apply(name, tensor, split_size_or_sections, dim))


@op
def chunk(input: ArrayT, chunks: int, dim: int = 0) -> tuple[ArrayT, ...]:
    """`torch.chunk`: [..., N, ...] gives pieces of up to [..., ceil(N / chunks), ...]."""
    return tuple(apply("chunk", input, chunks, dim))


@op
def cat(tensors: Sequence[ArrayT], dim: int = 0) -> ArrayT:
    """`torch.cat`: joins [..., Ni, ...] along `dim`, into [..., N0 + N1 + ..., ...].

    Along the first axis, the length of a list argument stays free.
    """
    if isinstance(tensors, TracedList) and dim not in (0, -tensors.handle.item_rank):
        tensors = list(tensors)
    return apply("cat", tensors, dim)


concat = cat


@op
def stack(tensors: Sequence[ArrayT], dim: int = 0) -> ArrayT:
    """`torch.stack`: N of [A, B] with `dim` 0 give [N, A, B].

    The length of a list argument stays free.
    """
    return apply("stack", tensors, dim)
