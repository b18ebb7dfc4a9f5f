"""Ops that rearrange and join elements. Fused, they copy nothing; on arrays, they make new ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from detfuse._arrays.signatures import ArrayT
from detfuse._arrays.tensor import sizes_of
from detfuse._calls.fused import op
from detfuse._tracing.proxies import Traced, TracedList
from detfuse._tracing.tracer import apply
from detfuse.errors import ShapeError

__all__ = [
    "broadcast_to", "cat", "chunk", "concat", "flatten", "flip", "meshgrid", "movedim", "narrow",
    "permute", "repeat", "reshape", "select", "split", "squeeze", "stack", "t", "tile", "transpose",
    "unbind", "unflatten", "unsqueeze",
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
def t(input: ArrayT) -> ArrayT:
    """`torch.t`: [A, B] gives [B, A], and fewer axes stay as they are."""
    if input.ndim > 2:
        raise ShapeError(f"t: input may have 2 axes at most, got {input.ndim}")
    return apply("transpose", input, 0, -1)


def _axes(op: str, dims: int | Sequence[int], rank: int) -> list[int]:
    axes = [int(dim) for dim in (dims if isinstance(dims, Sequence) else [dims])]
    if not all(-rank <= axis < rank for axis in axes):
        raise ShapeError(f"{op}: dims must be in {-rank}..{rank - 1}, got {axes}")
    return [axis % rank for axis in axes]


@op
def movedim(input: ArrayT, source: int | Sequence[int], destination: int | Sequence[int]) -> ArrayT:
    """`torch.movedim`: [H, W, C] with axis 2 moved to 0 gives [C, H, W]."""
    moved, places = (_axes("movedim", dims, input.ndim) for dims in (source, destination))
    if not len(moved) == len(places) == len(set(places)):
        raise ShapeError(f"movedim: axes {moved} cannot go to {places}")
    order = [axis for axis in range(input.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return apply("permute", input, order)


@op
def flip(input: ArrayT, dims: int | Sequence[int]) -> ArrayT:
    """`torch.flip`: reverses [...] along `dims`, and keeps its shape."""
    return apply("flip", input, dims)


@op
def reshape(input: ArrayT, shape: Sequence[int]) -> ArrayT:
    """`torch.reshape`: the elements in row-major order, as [*shape]. One size may be -1.

    Differences from PyTorch:
        `reshape(x, (K, -1))` of [K, ...] works when K is 0: the -1 is the product of the other
        axes.
    """
    return apply("reshape", input, shape)


@op
def flatten(input: ArrayT, start_dim: int = 0, end_dim: int = -1) -> ArrayT:
    """`torch.flatten`: [A, B, C, D] from axis 1 to axis 2 gives [A, B C, D]."""
    return apply("flatten", input, start_dim, end_dim)


@op
def unflatten(input: ArrayT, dim: int, sizes: Sequence[int]) -> ArrayT:
    """`torch.unflatten`: [A, B C] with `dim` 1 and `sizes` (B, C) gives [A, B, C]."""
    traced: Traced = cast(Traced, input)
    axis: int = _axes("unflatten", dim, traced.ndim)[0]
    return Traced.view(traced, [*traced.shape[:axis], *sizes, *traced.shape[axis + 1 :]])


@op
def unsqueeze(input: ArrayT, dim: int) -> ArrayT:
    """`torch.unsqueeze`: [A, B] with `dim` 1 gives [A, 1, B]."""
    return apply("unsqueeze", input, dim)


@op
def squeeze(input: ArrayT, dim: int | Sequence[int] | None = None) -> ArrayT:
    """`torch.squeeze`: [A, 1, B] gives [A, B].

    The trace holds for calls in which the same axes have size 1.
    """
    is_none = isinstance(dim, Sequence) and not dim
    return apply("reshape", input, input.shape) if is_none else apply("squeeze", input, dim)


@op
def broadcast_to(input: ArrayT, size: Sequence[int]) -> ArrayT:
    """`torch.Tensor.expand`: stretches axes of size 1, to give [*size]. -1 keeps a size."""
    return apply("expand", input, size)


@op
def repeat(input: ArrayT, repeats: Sequence[int]) -> ArrayT:
    """`torch.Tensor.repeat`: [A, B] with `repeats` (2, 3) gives [2 A, 3 B]."""
    return apply("repeat", input, repeats)


@op
def tile(input: ArrayT, dims: Sequence[int]) -> ArrayT:
    """`torch.tile`: `repeat`, with 1 for the leading axes of [...] that `dims` leaves out."""
    return apply("repeat", input, [*[1] * (input.ndim - len(dims)), *dims])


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


def _empty_vectors_fitted(tensors: Sequence[Any], dim: int) -> Sequence[Any]:
    """PyTorch joins a [0] to tensors of any rank, so that a loop can start from one."""
    widest = next((x for x in tensors if getattr(x, "ndim", 0) > 1), None)
    if widest is None or all(getattr(x, "ndim", 0) != 1 for x in tensors):
        return tensors
    shape = list(widest.shape)
    shape[_axes("cat", dim, widest.ndim)[0]] = 0
    return [reshape(x, shape) if x.ndim == 1 and x.shape[0] == 0 else x for x in tensors]


@op
def cat(tensors: Sequence[ArrayT], dim: int = 0) -> ArrayT:
    """`torch.cat`: joins [..., Ni, ...] along `dim`, into [..., N0 + N1 + ..., ...].

    Along the first axis, the length of a list argument stays free.
    """
    if isinstance(tensors, TracedList) and dim not in (0, -tensors.handle.item_rank):
        tensors = list(tensors)
    if not isinstance(tensors, TracedList):
        tensors = _empty_vectors_fitted(tensors, dim)
    return apply("cat", tensors, dim)


concat = cat


@op
def stack(tensors: Sequence[ArrayT], dim: int = 0) -> ArrayT:
    """`torch.stack`: N of [A, B] with `dim` 0 give [N, A, B].

    The length of a list argument stays free.
    """
    return apply("stack", tensors, dim)
