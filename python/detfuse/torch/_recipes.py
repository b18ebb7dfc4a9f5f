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
from torch.utils._python_dispatch import _disable_current_modes

from .._numbers import Number, concrete, is_known
from .._stand_ins import Traced
from .._tensor import StandIn
from .._tracing import Tracer, lower
from ._tree import leaves, mapped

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
        if torch._C._is_tracing():
            stack.callback(torch._C._set_tracing_state, torch._C._get_tracing_state())
            torch._C._set_tracing_state(None)
        if not keeps_modes and (
            torch._C._len_torch_dispatch_stack() or torch.compiler.is_compiling()
        ):
            stack.enter_context(_disable_current_modes())
        stack.enter_context(torch._C.DisableTorchFunction())
        yield


def captured(active: Tracer, tensor: Any) -> Any:
    """The stand-in for a real tensor."""
    stand_in = active.capture(tensor)
    active.recipes.setdefault(id(stand_in._value), functools.partial(_read, active, tensor))
    return stand_in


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
        else:
            active.watch.effects.note(f"Python reads the elements of {active.guard.names[step]}")
    return tensor


def for_call(
    active: Tracer, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Recipe | None:
    """The recipe for a call's result, if all of its arguments have one."""
    is_own = not isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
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
        elif isinstance(item, Traced) and id(lower(item)) in active.recipes:
            recipes[id(item)] = active.recipes[id(lower(item))]
        elif isinstance(item, StandIn):
            return None
        elif isinstance(item, torch.Tensor):
            recipes[id(item)] = functools.partial(_read, active, item)
    has_gradient = torch.is_grad_enabled()
    given = mapped(lambda item: item, (args, kwargs))

    @functools.cache
    def compute() -> Any:
        real_args, real_kwargs = mapped(
            lambda x: recipes[id(x)]() if id(x) in recipes else x, given
        )
        with unobserved(), torch.set_grad_enabled(has_gradient):
            result = function(*real_args, **real_kwargs)
            follows = any(getattr(x, "requires_grad", False) for x in leaves(result))
        if follows and active.watch is not None:
            active.watch.effects.note(f"Python reads the result of {name}, which has a gradient")
        return result

    return compute


def keep(active: Tracer, result: Any, recipe: Recipe) -> None:
    for position, item in enumerate(leaves(result)):
        if isinstance(item, Traced):
            part = functools.partial(lambda at: leaves(recipe())[at], position)
            active.recipes.setdefault(id(item._value), part)
