"""The strides that a trace works out for each op's result, against eager mode's."""

import pytest
import torch
import torch.nn.functional as F

import detfuse as df
from support.random_functions.props import LAYOUTS, tensor

INDEX = torch.tensor([1, 0])
OPS = {
    **{f.__name__: f for f in (F.elu, F.gelu, F.hardswish, F.hardtanh, F.mish, F.silu, F.softplus)},
    **{f.__name__: f for f in (torch.abs, torch.clone, torch.frac, torch.ones_like, torch.tril)},
    "sum": lambda x: x.sum(1),
    "mean": lambda x: x.mean(2, keepdim=True),
    "amax": lambda x: x.amax(0),
    "max": lambda x: x.max(1).values,
    "std": lambda x: x.std(1, keepdim=True),
    "norm": lambda x: x.norm(dim=2),
    "cdist": lambda x: torch.cdist(x, x),
    "cross": lambda x: torch.linalg.cross(x, x, dim=1),
    "cross_entropy": lambda x: F.cross_entropy(x, (x[:, 0] > 0).long(), reduction="none"),
    "pixel_shuffle": lambda x: F.pixel_shuffle(x.transpose(1, 2).contiguous(), 2),
    "global pool": lambda x: F.adaptive_avg_pool2d(x, 1),
    "any": lambda x: (x > 0).any(3),
    "cumsum": lambda x: x.cumsum(1),
    "softmax": lambda x: x.softmax(1),
    "flip": lambda x: x.flip(1),
    "roll": lambda x: x.roll(1, 2),
    "sort": lambda x: x.sort(1).values,
    "topk": lambda x: x.topk(2, 1).values,
    "index": lambda x: x[:, INDEX],
    "two indices": lambda x: x[:, INDEX, :, INDEX],
    "index_select": lambda x: x.index_select(1, INDEX),
    "index_fill": lambda x: x.index_fill(1, INDEX, 0),
    "gather": lambda x: x.gather(1, (x > 0).long()),
    "masked_fill": lambda x: x.masked_fill(x > 0, 1),
    "repeat": lambda x: x.repeat(1, 2, 1, 1),
    "repeat_interleave": lambda x: x.repeat_interleave(2, 1),
    "cat": lambda x: torch.cat([x, x], 1),
    "stack": lambda x: torch.stack([x[0, 0], x[0, 1]], 1),
    "pad": lambda x: F.pad(x, (1, 1)),
    "matmul": lambda x: x @ x.mT,
    "linear": lambda x: F.linear(x, x[0, 0]),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "group_norm": lambda x: F.group_norm(x, 1),
    "batch_norm": lambda x: F.batch_norm(x, x[0, :, 0, 0], x[0, :, 0, 0].abs()),
    "normalize": F.normalize,
    "avg_pool": lambda x: F.avg_pool2d(x, 2),
    "max_pool": lambda x: F.max_pool2d(x, 2),
    "adaptive_avg_pool": lambda x: F.adaptive_avg_pool2d(x, 2),
    "interpolate": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "two layouts": lambda x: x[..., :4].mT + x[..., :4],
    "broadcast": lambda x: x[:1, :, :1] * x,
    "where": lambda x: torch.where(x[0] > 0, x, 0),
    "view": lambda x: x.unflatten(2, (2, 2)) + 1,
    "format": lambda x: x.contiguous(memory_format=torch.channels_last) + 1,
    "library": lambda x: x.cumprod(1),
}


@pytest.mark.parametrize("name", OPS)
def test_strides_are_eager_modes_or_unknown(name):
    seen = []

    def note_strides(x):
        seen.append([int(stride) for stride in OPS[name](x).stride()])

    for layout in LAYOUTS:
        x = tensor((2, 3, 4, 5), 0, layout)
        try:
            df.explain(note_strides, x)
        except df.ArgumentError as error:
            assert layout != "contiguous" and "are unknown" in str(error)
            continue
        wanted = OPS[name](x)
        axes = [axis for axis, size in enumerate(wanted.shape) if size > 1]
        assert [seen[-1][axis] for axis in axes] == [wanted.stride(axis) for axis in axes], layout
