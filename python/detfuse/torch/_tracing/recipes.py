"""Real values for traced tensors that need no argument's data.

`torch.arange(n)` and `self.scale.exp()` are traced like all else, so that they fuse and follow the
parameter. But Python may also read them, as in `float(self.scale.exp())`, or keep them in a cache.
So each has a recipe, which computes it in PyTorch at once, and guards what that read.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from detfuse._arrays.tensor import Proxy
from detfuse._tracing.number_proxy import Number, concrete, is_known
from detfuse._tracing.proxies import Traced
from detfuse._tracing.tracer import Tracer, unwrap
from detfuse.torch import _compat

from .tree import leaves, mapped

Recipe = Callable[[], Any]

_MAX_GUARDED_BYTES = 1 << 16
_RANDOM = re.compile(
    "rand|^normal$|uniform|bernoulli|multinomial|poisson|dropout|gumbel|rrelu|binomial|_gamma"
    "|dirichlet|fractional|attention"
)


@contextlib.contextmanager
def unobserved(keeps_modes: bool = False) -> Iterator[None]:
    """In here, PyTorch's functions just run: no tracer of its own or of ours sees them.

    With `keeps_modes`, fake tensors go on working.
    """
    with contextlib.ExitStack() as stack:
        if _compat.is_jit_tracing():
            stack.enter_context(_compat.no_jit_tracing())
        if not keeps_modes and (_compat.dispatch_mode_count() or torch.compiler.is_compiling()):
            stack.enter_context(_compat.no_dispatch_modes())
        stack.enter_context(_compat.no_torch_function())
        yield


def captured(active: Tracer, tensor: Any) -> Any:
    """The proxy for a real tensor."""
    proxy = active.capture(tensor)
    now, _ = active.as_captured(tensor)
    active.recipes.setdefault(id(proxy._value), functools.partial(_read, active, now))
    if active.watch is not None and active.watch.reads.step_of(tensor) is None:
        active.of_sizes.add(id(proxy._value))
    return proxy


def as_borrowed(active: Tracer, tensor: Any) -> Any:
    """For a tensor that no hook saw being made: its elements, if a copy is to stand for it.

    That is so if they are NumPy's, or those of a tensor that the guard compares.
    """
    assert active.watch is not None
    with unobserved():
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.numel() == 0:
            return None
        storage = tensor.untyped_storage()
        is_plain = tensor.is_cpu and not tensor.requires_grad and tensor.dtype != torch.bfloat16
        for other in active.watch.reads.tensors:
            if other.layout == torch.strided and other.untyped_storage() is storage:
                step = active.watch.reads.step_of(other) or 0
                if is_plain and step in active.compared:
                    return tensor.numpy()
                cause = f"it wraps {active.guard.names[step]} in a new tensor"
                active.watch.effects.note(cause, may_repeat=True)
                return None
        return tensor.numpy() if is_plain and not storage.resizable() else None


def _contents(tensor: Any) -> Any:
    with unobserved():
        dense = tensor.detach().to_dense().cpu().contiguous()
        return tensor.shape, tensor.dtype, dense.view(-1).view(torch.uint8).numpy().tobytes()


def _read(active: Tracer, tensor: Any) -> Any:
    """A real tensor whose elements Python is about to see."""
    if active.watch is not None and (step := active.watch.reads.step_of(tensor)) is not None:
        with unobserved():
            is_small = tensor.numel() * tensor.element_size() <= _MAX_GUARDED_BYTES
        if is_small:
            active.guard.add_fact(step, _contents, _contents(tensor))
            active.compared.add(step)
        else:
            active.watch.effects.note(f"Python reads the elements of {active.guard.names[step]}")
    return tensor


def for_call(
    active: Tracer, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Recipe | None:
    """The recipe for a call's result, if all of its arguments have one."""
    is_own = not isinstance(function, _compat.OPS)
    writes = name == "__setitem__" or name.startswith("__i") or re.search("[^_]_$", name)
    if (
        not is_own
        or _RANDOM.search(name)
        or (writes and name not in ("__invert__", "__int__", "__index__"))
    ):
        return None
    recipes: dict[int, Recipe] = {}
    for item in leaves((args, kwargs)):
        if isinstance(item, Number) and is_known(item):
            recipes[id(item)] = functools.partial(concrete, item)
        elif isinstance(item, Traced) and id(unwrap(item)) in active.recipes:
            recipes[id(item)] = active.recipes[id(unwrap(item))]
        elif isinstance(item, Proxy):
            return None
        elif isinstance(item, torch.Tensor):
            recipes[id(item)] = functools.partial(_read, active, item)
    has_gradient = torch.is_grad_enabled()
    casts = [
        (x, torch.get_autocast_dtype(x), torch.is_autocast_enabled(x)) for x in ("cpu", "cuda")
    ]
    given = mapped(lambda item: item, (args, kwargs))

    @functools.cache
    def compute() -> Any:
        real_args, real_kwargs = mapped(
            lambda x: recipes[id(x)]() if id(x) in recipes else x, given
        )
        with unobserved(), torch.set_grad_enabled(has_gradient), contextlib.ExitStack() as stack:
            for kind, dtype, is_on in casts:
                if is_on or torch.is_autocast_enabled(kind):
                    stack.enter_context(torch.autocast(kind, dtype, is_on))
            result = function(*real_args, **real_kwargs)
            follows = any(getattr(x, "requires_grad", False) for x in leaves(result))
        if follows and active.watch is not None:
            active.watch.effects.note(f"Python reads the result of {name}, which has a gradient")
        return result

    return compute


def keep(active: Tracer, result: Any, recipe: Recipe, arguments: Any) -> None:
    operands = (x for x in leaves(arguments) if isinstance(x, Traced))
    is_of_sizes = all(id(x._value) in active.of_sizes for x in operands)
    for position, item in enumerate(leaves(result)):
        if isinstance(item, Traced):
            active.of_sizes.update([id(item._value)] if is_of_sizes else [])
            part = functools.partial(lambda at: leaves(recipe())[at], position)
            active.recipes.setdefault(id(item._value), part)
