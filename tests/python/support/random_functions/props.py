"""What the source of a random function imports: its data, a module and some autograd Functions."""

import numpy as np
import torch

LAYOUTS = ("contiguous", "transposed", "sliced", "expanded", "channels_last")


def tensor(shape, seed, layout="contiguous", grad=False, dtype=torch.float32):
    """Small integers. Sums and products of them are exact, so no rounding can flip a mask."""

    def drawn(*sizes):
        return torch.randint(-3, 5, sizes, generator=torch.Generator().manual_seed(seed)).to(dtype)

    if not shape or layout == "contiguous":
        made = drawn(*shape)
    elif layout == "sliced":
        made = drawn(*shape[:-1], 2 * shape[-1] + 3)[..., 1 : 2 * shape[-1] + 1 : 2]
    elif layout == "expanded":
        made = drawn(1, *shape[1:]).expand(shape)
    else:
        axis = -3 if layout == "channels_last" and len(shape) > 2 else 0
        others = list(shape)
        size = others.pop(axis)
        made = drawn(*others, size).movedim(-1, axis)
    return made.detach().requires_grad_(grad)


def array(shape, seed, layout="contiguous"):
    return tensor(shape, seed, layout, dtype=torch.float64).numpy()


def parameter(shape, seed):
    return torch.nn.Parameter(tensor(shape, seed))


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.kernel = parameter((64,), 1), parameter((2, 5, 3, 3), 2)
        self.register_buffer("offset", tensor((1,), 3))
        self.gain, self.activation = 2, torch.nn.ReLU()

    def forward(self, x):
        if self.training:
            return x * self.weight[: x.shape[-1]] + self.offset
        return self.activation(x) * self.gain


class Reversed(torch.autograd.Function):
    """It returns a view, with a gradient that no derivation would give."""

    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -2 * grad


class Scaled(torch.autograd.Function):
    """It takes a number, saves a tensor, and has two results."""

    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        return x * factor, x + 1

    @staticmethod
    def backward(ctx, first, second):
        return first * ctx.saved_tensors[0] + 3 * second, None


class Doubled(torch.autograd.Function):
    """It works in place."""

    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, grad):
        return grad * 3


def snapshot(item):
    """A copy that can be compared, and that later writes leave alone."""
    if isinstance(item, torch.Tensor):
        return item.detach().clone()
    return np.array(item) if isinstance(item, np.ndarray | np.generic) else item
