"""Ops that rearrange and join elements. Fused, they copy nothing; on arrays, they make new ones."""

from __future__ import annotations

from collections.abc import Sequence

from ._fuse import op
from ._tensor import sizes_of
from ._tracing import TracedList, apply
from ._types import Operand

__all__ = [
    "broadcast_to", "cat", "chunk", "concat", "flatten", "flip", "meshgrid", "narrow", "permute",
    "repeat", "reshape", "select", "split", "squeeze", "stack", "transpose", "unbind", "unsqueeze",
]  # fmt: skip


@op
def permute(input: Operand, dims: Sequence[int]) -> Operand:
    """`torch.permute`."""
    return apply("permute", input, dims)


@op
def transpose(input: Operand, dim0: int, dim1: int) -> Operand:
    """`torch.transpose`."""
    return apply("transpose", input, dim0, dim1)


@op
def flip(input: Operand, dims: int | Sequence[int]) -> Operand:
    """`torch.flip`."""
    return apply("flip", input, dims)


@op
def reshape(input: Operand, shape: Sequence[int]) -> Operand:
    """`torch.reshape`. One size may be -1."""
    return apply("reshape", input, shape)


@op
def flatten(input: Operand, start_dim: int = 0, end_dim: int = -1) -> Operand:
    """`torch.flatten`."""
    return apply("flatten", input, start_dim, end_dim)


@op
def unsqueeze(input: Operand, dim: int) -> Operand:
    """`torch.unsqueeze`."""
    return apply("unsqueeze", input, dim)


@op
def squeeze(input: Operand, dim: int | Sequence[int] | None = None) -> Operand:
    """`torch.squeeze`. The trace holds for calls in which the same axes have size 1."""
    return apply("squeeze", input, dim)


@op
def broadcast_to(input: Operand, size: Sequence[int]) -> Operand:
    """`torch.Tensor.expand`: -1 keeps a size."""
    return apply("expand", input, size)


@op
def repeat(input: Operand, repeats: Sequence[int]) -> Operand:
    """`torch.Tensor.repeat`."""
    return apply("repeat", input, repeats)


@op
def meshgrid(*tensors: Operand, indexing: str = "ij") -> tuple[Operand, ...]:
    """`torch.meshgrid`."""
    return tuple(apply("meshgrid", sizes_of(tensors), indexing))


@op
def narrow(input: Operand, dim: int, start: int, length: int) -> Operand:
    """`torch.narrow`."""
    return apply("narrow", input, dim, start, length)


@op
def select(input: Operand, dim: int, index: int) -> Operand:
    """`torch.select`."""
    return apply("select", input, dim, index)


@op
def unbind(input: Operand, dim: int = 0) -> tuple[Operand, ...]:
    """`torch.unbind`. The trace holds for that number of pieces, as with `split` and `chunk`."""
    return tuple(apply("unbind", input, dim))


@op
def split(
    tensor: Operand, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Operand, ...]:
    """`torch.split`."""
    name = "split_with_sizes" if isinstance(split_size_or_sections, list | tuple) else "split"
    return tuple(apply(name, tensor, split_size_or_sections, dim))


@op
def chunk(input: Operand, chunks: int, dim: int = 0) -> tuple[Operand, ...]:
    """`torch.chunk`."""
    return tuple(apply("chunk", input, chunks, dim))


@op
def cat(tensors: Sequence[Operand], dim: int = 0) -> Operand:
    """`torch.cat`. Along the first axis, the length of a list argument stays free."""
    if isinstance(tensors, TracedList) and dim not in (0, -tensors.handle.item_rank):
        tensors = list(tensors)
    return apply("cat", tensors, dim)


concat = cat


@op
def stack(tensors: Sequence[Operand], dim: int = 0) -> Operand:
    """`torch.stack`. The length of a list argument stays free."""
    return apply("stack", tensors, dim)
