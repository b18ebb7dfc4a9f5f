"""Random programs of tensor functions, fused, against eager PyTorch.

A program is drawn step by step while PyTorch runs it, so each step can suit the shapes so far.
Data lies on a coarse lattice, where both libraries are exact and so agree on every comparison and
tie. A step that rounds is only ever a program's last.
"""

import math

import pytest
import torch
from hypothesis import HealthCheck, assume, given, note, settings
from hypothesis import strategies as st

import detfuse as df
from support.oracle import TORCH, put, to_torch

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
DTYPES = [*FLOATS, torch.int64, torch.int32, torch.uint8, torch.bool]
SIZES = [2, 3, 1, 5, 4, 0, 17]
MOST_ELEMENTS = 4000


class Program:
    """Lines of Python, each of which makes a tensor from earlier ones and inputs."""

    def __init__(self, data, differentiable):
        self.draw = data.draw
        self.differentiable = differentiable
        self.inputs, self.lines, self.values = {}, [], {}
        self.has_bad_index = False
        self.special = not differentiable and self.draw(st.booleans())

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def between(self, low, high):
        return self.draw(st.integers(low, high))

    def axis(self, x):
        return self.between(-x.ndim, x.ndim - 1)

    def generator(self):
        return torch.Generator().manual_seed(self.between(0, 99))

    def input(self, x, may_repeat=True):
        """The name of a new argument with these elements, in some layout."""
        layout = self.pick("plain", "permuted", "gapped", "offset", "broadcast")
        if layout == "permuted":
            order = self.draw(st.permutations(range(x.ndim)))
            x = torch.empty_permuted(x.shape, order, dtype=x.dtype).copy_(x)
        elif layout == "gapped":
            x = torch.stack([x, x], -1)[..., 1]
        elif layout == "offset":
            x = torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)
        elif layout == "broadcast" and may_repeat and x.ndim > 0 and x.numel() > 0:
            x = x.narrow(self.axis(x), 0, 1).expand(x.shape)
        name = f"a{len(self.inputs)}"
        tracked = self.differentiable and x.is_floating_point()
        self.inputs[name] = self.values[name] = x.detach().requires_grad_(tracked)
        note(f"{name} = {x!r}  # strides {x.stride()}")
        return name

    def numbers(self, shape, dtype=None):
        dtype = dtype or self.pick(*(FLOATS[:2] if self.differentiable else DTYPES))
        generator = self.generator()
        low = 0 if dtype in (torch.uint8, torch.bool) else -4
        x = torch.randint(low, 2 if dtype == torch.bool else 5, tuple(shape), generator=generator)
        if dtype.is_floating_point:
            x = x / 2
            kinds = torch.randint(0, 16, x.shape, generator=generator)
            for kind, value in enumerate([math.nan, math.inf, -math.inf] * self.special):
                x = x.masked_fill(kinds == kind, value)
        return self.input(x.to(dtype))

    def partner(self, x):
        """An input that broadcasts with `x`, and may stretch it."""
        shape = [self.pick(n, 1, 3 if n == 1 else n) for n in x.shape]
        return self.numbers(shape[self.between(0, x.ndim) :])

    def indices(self, shape, size, *, wraps=False, reads=True, narrow=False):
        """Indices below `size`. Now and then one is bad, if it `reads` or writes any element."""
        assume(size > 0 or math.prod(shape) == 0)
        low = -size if wraps else 0
        index = torch.randint(low, max(size, 1), tuple(shape), generator=self.generator())
        if reads and index.numel() > 0 and self.between(0, 9) == 9:
            bad = self.pick(size, low - 1, 2**31 - 1 if narrow else 2**32)
            index.view(-1)[self.between(0, index.numel() - 1)] = bad
            self.has_bad_index = True
        return self.input(index.int() if narrow else index, may_repeat=not self.has_bad_index)

    def run(self, xp, values, lines):
        for name, text in lines:
            values[name] = eval(text, {"xp": xp, "torch": torch}, values)


# Each step gives the text of an expression of the tensor `x`, named `v`; or None if it cannot.


def is_number(x):
    return x.dtype != torch.bool


def resized(x, axis, size):
    shape = list(x.shape)
    shape[axis] = size
    return shape


def unary(p, v, x):
    if not is_number(x):
        return p.pick(f"~{v}", f"{v}.to({p.pick(*FLOATS[:2])})")
    rounding = [f"{v}.{name}()" for name in ("floor", "round", "isnan") if x.is_floating_point()]
    return p.pick(f"-{v}", f"{v}.abs()", f"{v}.relu()", f"{v} * 2 + 1", f"{v} > 0", *rounding)


def cast(p, v, x):
    # PyTorch leaves a float that does not fit an integer undefined.
    fits = not x.is_floating_point() or bool(((x >= 0) & (x < 200)).all())
    return f"{v}.to({p.pick(*(FLOATS[:2] if p.differentiable else DTYPES if fits else FLOATS))})"


def binary(p, v, x):
    y = p.partner(x)
    forms = [
        "{} + {}",
        "{} * {}",
        "xp.maximum({}, {})",
        "xp.minimum({}, {})",
        "{} < {}",
        "{} == {}",
    ]
    if is_number(x) and is_number(p.values[y]):
        forms.append("{} - {}")
    return p.pick(*forms).format(*p.draw(st.permutations([v, y])))


def with_an_earlier_value(p, v, x):
    def fits(y):
        return all(
            m == n or 1 in (m, n) for m, n in zip(x.shape[::-1], y.shape[::-1], strict=False)
        )

    other = p.pick(v, *(name for name, _ in p.lines if fits(p.values[name])))
    return p.pick(f"{v} + {other}", f"xp.where({v} > {other}, {v}, {other})")


def permute(p, v, x):
    return f"{v}.permute({p.draw(st.permutations(range(x.ndim)))})"


def reshape(p, v, x):
    forms = [f"{v}.unsqueeze({p.between(0, x.ndim)})"] * (x.ndim < 5)
    forms += [f"{v}.flatten()", f"{v}.reshape({x.shape[::-1]})"]
    if x.ndim > 1:
        first = p.between(0, x.ndim - 2)
        forms.append(f"{v}.flatten({first}, {first + 1})")
    return p.pick(*forms)


def flip_or_repeat(p, v, x):
    return p.pick(f"{v}.flip({p.axis(x)})", f"{v}.repeat({[p.between(0, 2) for _ in x.shape]})")


def slices(p, v, x):
    def bound(size):
        return p.pick("", p.between(-size - 1, size + 1))

    entries = [
        p.pick(":", f"{bound(n)}:{bound(n)}:{p.between(1, 3)}", p.between(-n, n - 1) if n else ":")
        for n in x.shape
    ]
    return f"{v}[{', '.join(map(str, entries))}]"


def join(p, v, x):
    axis = p.axis(x)
    other = p.numbers(resized(x, axis, p.pick(*SIZES)))
    return p.pick(f"xp.cat([{v}, {other}, {v}], {axis})", f"xp.stack([{v}, {v}], {axis})")


def pad(p, v, x):
    mode = p.pick("constant", "reflect", "replicate", "circular")
    if mode == "constant":
        sizes = x.shape[::-1][: p.between(1, x.ndim)]
        amounts = [p.between(-(n // 2), 3) for n in sizes for _ in range(2)]
        return f"xp.pad({v}, {amounts}, value=1)"
    if x.ndim not in (2, 3) or x.numel() == 0 or not is_number(x):
        return None
    return f"xp.pad({v}, {[p.between(0, x.shape[-1] - 1) for _ in range(2)]}, mode={mode!r})"


def reduce(p, v, x):
    axis, keep = p.axis(x), p.pick(False, True)
    forms = [f"{v}.sum({axis}, keepdim={keep})", f"{v}.sum()", f"({v} != 0).any({axis})"]
    if x.dtype not in FLOATS[2:]:
        forms.append(f"{v}.cumsum({axis})")
    if x.shape[axis] > 0 and is_number(x):
        forms += [f"{v}.{name}({axis}, keepdim={keep})" for name in ("amax", "amin", "argmax")]
        forms.append(f"{v}.min({axis}).values")
    return p.pick(*forms)


def sort(p, v, x):
    field = p.pick("values", "indices")
    return f"{v}.sort(dim={p.axis(x)}, descending={p.pick(False, True)}, stable=True).{field}"


def gather(p, v, x):
    axis = p.axis(x)
    shape = [p.between(min(1, n), n) for n in x.shape]
    shape[axis] = p.pick(*SIZES)
    return f"{v}.gather({axis}, {p.indices(shape, x.shape[axis])})"


def select_rows(p, v, x):
    axis, reads, narrow = p.between(0, x.ndim - 1), x.numel() > 0, p.pick(False, True)
    if p.pick(False, True):
        index = p.indices([p.pick(*SIZES)], x.shape[axis], reads=reads, narrow=narrow)
        return f"{v}.index_select({axis}, {index})"
    shape = p.pick([p.pick(*SIZES)], [2, 3])
    index = p.indices(shape, x.shape[axis], wraps=True, reads=reads, narrow=narrow)
    return f"{v}[{':, ' * axis}{index}]"


def mask(p, v, x):
    chosen = p.numbers(x.shape[: p.between(1, x.ndim)], torch.bool)
    return p.pick(
        f"{v}[{chosen}]",
        f"{v}[{v} > 0]",
        f"{v}.nonzero()",
        f"{v}.index_put(({chosen},), {p.numbers((), x.dtype)})",
    )


def scatter(p, v, x):
    if not is_number(x) or x.dtype in FLOATS[2:]:
        return None
    axis, count = p.between(0, x.ndim - 1), p.pick(*SIZES)
    shape = resized(x, axis, count)
    source, how = p.numbers(shape, x.dtype), p.pick("sum", "amax", "amin", "rows", "put")
    if how in ("sum", "amax", "amin"):
        return f"{v}.scatter_reduce({axis}, {p.indices(shape, x.shape[axis])}, {source}, {how!r})"
    wraps = how == "put" and axis == 0
    index = p.indices([count], x.shape[axis], wraps=wraps, reads=x.numel() > 0)
    if wraps:
        return f"{v}.index_put(({index},), {source}, accumulate=True)"
    return f"{v}.index_add({axis}, {index}, {source})"


def overwrite(p, v, x):
    """With distinct indices, since PyTorch lets any of several writes win."""
    axis = p.axis(x)
    order = torch.rand(x.shape, generator=p.generator()).argsort(axis)
    index = order.narrow(axis, 0, p.between(0, x.shape[axis])).contiguous()
    source = p.numbers(index.shape, x.dtype)
    return f"{v}.scatter({axis}, {p.input(index, may_repeat=False)}, {source})"


def inexact(p, v, x):
    if x.dtype not in FLOATS[:2] or not bool((x.abs().nan_to_num(0, 0) < 50).all()):
        return None
    forms = [f"{v}.{name}()" for name in ("sigmoid", "tanh", "sin", "exp")] + [f"{v} / 3"]
    if x.ndim > 0:
        forms += [f"{v}.{name}({p.axis(x)})" for name in ("softmax", "log_softmax", "mean")]
    # PyTorch's kernels differ among themselves on whether a tap of weight 0 passes NaN on.
    if x.ndim == 3 and x.numel() > 0 and not p.special:
        size, mode = (p.between(1, 9), p.between(1, 9)), p.pick("nearest", "bilinear", "bicubic")
        forms.append(f"xp.interpolate({v}[None], size={size}, mode={mode!r})")
    return p.pick(*forms)


ANY_RANK = [unary, cast, binary, with_an_earlier_value, reshape]
STEPS = [*ANY_RANK, permute, flip_or_repeat, slices, join, pad, reduce, sort]
STEPS += [gather, select_rows, mask, scatter, overwrite]


def draw_program(data, differentiable):
    p = Program(data, differentiable)
    latest = p.numbers(data.draw(st.lists(st.sampled_from(SIZES), min_size=1, max_size=4)))
    for left in reversed(range(p.between(1, 6))):
        x = p.values[latest]
        assume(x.numel() <= MOST_ELEMENTS)
        step = p.pick(*(STEPS if x.ndim else ANY_RANK), *[inexact] * (0 if left else 4))
        text = step(p, latest, x.detach()) or reshape(p, latest, x)
        latest = f"v{len(p.lines)}"
        p.lines.append((latest, text))
        note(f"{latest} = {text}")
        if p.has_bad_index:
            break
        p.run(TORCH, p.values, p.lines[-1:])
    return p


def assert_close(actual, expected):
    limits = {"rtol": 1e-5, "atol": 1e-4} if expected.dtype in FLOATS[:2] else {}
    torch.testing.assert_close(actual, expected, equal_nan=True, **limits)


def check_program(data, device, differentiable):
    p = draw_program(data, differentiable)
    last = p.lines[-1][0]
    plain = put(device, {name: x.detach() for name, x in p.inputs.items()})

    def body(inputs):
        values = dict(inputs)
        p.run(df, values, p.lines)
        return values[last]

    if p.has_bad_index:
        with pytest.raises((IndexError, RuntimeError), match=r"out of (bounds|range|DATA)"):
            p.run(TORCH, p.values, p.lines[-1:])
        with pytest.raises(df.BoundsError):
            df.fuse(body)(plain)
        return
    expected = p.values[last]
    if not expected.requires_grad:
        assert_close(to_torch(df.fuse(body)(plain)), expected)
        return

    tracked = [name for name, x in p.inputs.items() if x.requires_grad]
    weights = torch.randint(-2, 3, expected.shape, generator=p.generator()).to(expected.dtype)

    def autograd(y):
        inputs = [p.inputs[name] for name in tracked]
        return torch.autograd.grad(y, inputs, weights, materialize_grads=True)

    @df.fuse
    def with_gradients(inputs, weights):
        y = body(inputs)
        return y, df.grad(y, [inputs[name] for name in tracked], weights)

    if device == "cpu" and p.pick(False, True):
        result = df.fuse(body)(p.inputs)
        # A result that is flat in every input, as that of `floor` is, has no backward pass.
        zeros = [torch.zeros_like(p.inputs[name]) for name in tracked]
        gradients = autograd(result) if result.requires_grad else zeros
    else:
        result, gradients = to_torch(with_gradients(plain, put(device, weights)))
    for actual, wanted in zip([result, *gradients], [expected, *autograd(expected)], strict=True):
        assert_close(actual, wanted)


@pytest.mark.parametrize("differentiable", [False, True], ids=["values", "gradients"])
def test_a_random_program_agrees_with_eager_pytorch(device, differentiable, pytestconfig):
    thorough = pytestconfig.getoption("thorough")

    @settings(
        max_examples=(60 if device == "cpu" else 4) * (25 if thorough else 1),
        derandomize=not thorough,
        database=None,
        deadline=None,
        print_blob=True,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def agrees(data):
        check_program(data, device, differentiable)

    agrees()
