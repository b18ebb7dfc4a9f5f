"""Decides when the trace of a call must start again, and what the next attempt does otherwise.

The first attempt assumes as little as it can, so that its trace suits many calls. The function may
then show that it needs more:

    The function                             The next attempt gives it
    looks into a list of arrays              a real list, with a proxy for each item
    uses PyTorch on other arrays             proxies that pass for PyTorch's tensors
    may ask whether two arrays are one       one proxy for each array, however often it is passed
    hands a size to compiled code            Python's own integers, whose values are guarded

No step is ever taken back, so the attempts end. They must also end before the function has an
effect that cannot be undone, such as a `print`.
"""

from __future__ import annotations

import functools

from detfuse._core import Call, Kind
from detfuse._guards.identity import Identities
from detfuse._torch_support import torch_support
from detfuse._tracing import proxies
from detfuse._tracing.proxies import NeedItems, TracedList
from detfuse._tracing.tracer import ProxyTypes, Tracer
from detfuse.errors import ArgumentError, Error

_WANTS_INTEGERS = ("but got _Integer", "to contain only concrete integers", "type int is not JSON")
"""What compiled code says when it refuses the proxy of an integer."""


class _NeedTensors(BaseException):
    """Ends an attempt whose tests of types may have gone otherwise than their author meant."""


class _NeedIdentities(BaseException):
    """Ends an attempt that may have taken one array for two."""


class Attempts:
    """What the attempts to trace one call have learnt so far."""

    def __init__(self, name: str, call: Call, is_built_in: bool) -> None:
        self._name, self._call, self._leaves = name, call, call.leaves()
        self.lengths = [0] * len(self._leaves)
        """For each leaf of the call: its length if it is a list that Python looks into, or 0."""
        self.identities = Identities()
        self._proxy_types = proxies.PLAIN if is_built_in else _like_the_callers_arrays(call)
        self._pins_integers = False

    def start(self) -> Tracer:
        """The tracer for the next attempt."""
        device = self._call.device()
        # Without a device, the call's tensors are all captured, and unknown until it is bound.
        on_tensors = self._call.gives_tensors and device is not None
        tracer = Tracer(self._name, device, self._proxy_types, on_tensors)
        tracer.pins_integers = self._pins_integers
        tracer.before_effects = functools.partial(self._restart_before_effects, tracer)
        self.identities.start()
        return tracer

    def finish(self, tracer: Tracer) -> None:
        """Once the function has returned, ends the attempt if it still has something to learn."""
        if _should_have_had_tensors(tracer):
            raise _NeedTensors
        if self.identities.has_learnt(tracer.watch):
            if not _can_restart(tracer):
                tracer.refuse(
                    "it has effects, and compares an argument with the same array outside"
                )
            raise _NeedIdentities
        self.identities.add_to(tracer.guard, tracer.watch)

    def learn_from(self, error: BaseException, tracer: Tracer) -> bool:
        """Takes note of what ended an attempt, and says whether another may do better."""
        if isinstance(error, NeedItems):
            self._open_list(error.leaf)
        elif isinstance(error, _NeedTensors):
            self._proxy_types = torch_support().proxy_types
        elif not isinstance(error, _NeedIdentities):
            return isinstance(error, Exception) and self._learn_from_failure(error, tracer)
        return True

    def _learn_from_failure(self, error: Exception, tracer: Tracer) -> bool:
        """The function has raised, which may be the fault of a proxy.

        Compiled code gives a proxy no call when it refuses one, so only its message can tell.
        """
        if (unopened := self._unopened_lists()) and TracedList.__name__ in str(error):
            self._open_list(unopened[0])
        elif _can_restart(tracer) and self.identities.has_learnt(tracer.watch):
            pass
        elif _uses_pytorch_on_other_proxies(tracer):
            self._proxy_types = torch_support().proxy_types
        elif isinstance(error, Error) or tracer.watch is None or self._pins_integers:
            return False
        elif _can_restart(tracer):
            self._pins_integers = True  # As `json` and `Generator.manual_seed` need.
        elif any(text in str(error) for text in _WANTS_INTEGERS):
            message = f"{self._name}: compiled code needs int(n) for a traced n"
            raise ArgumentError(message) from error
        else:
            return False
        return True

    def _restart_before_effects(self, tracer: Tracer) -> None:
        """This is the last chance, so it makes each new start that might be needed later."""
        if unopened := self._unopened_lists():
            raise NeedItems(unopened[0])
        if _should_have_had_tensors(tracer):
            raise _NeedTensors
        if self.identities.has_learnt(tracer.watch, at_once=True):
            raise _NeedIdentities
        tracer.before_effects = None

    def _unopened_lists(self) -> list[int]:
        """The leaves that the function receives as a `TracedList`."""
        leaves = enumerate(self._leaves)
        return [i for i, leaf in leaves if isinstance(leaf, list) and not self.lengths[i]]

    def _open_list(self, leaf: int) -> None:
        self.lengths[leaf] = len(self._leaves[leaf])


def _like_the_callers_arrays(call: Call) -> ProxyTypes:
    if call.device() is None:
        return proxies.PLAIN
    if call.result_kind is Kind.TORCH:
        return torch_support().proxy_types
    by_kind = {Kind.NUMPY: proxies.NUMPY, Kind.OWN: proxies.OWN}
    by_kind |= dict.fromkeys((Kind.CUPY, Kind.JAX), proxies.LIKE_NUMPY)
    return by_kind.get(call.result_kind, proxies.PLAIN)


def _can_restart(tracer: Tracer) -> bool:
    return tracer.before_effects is not None


def _uses_pytorch_on_other_proxies(tracer: Tracer) -> bool:
    """Whether the code uses PyTorch, and can start again with PyTorch's proxies."""
    uses_it = tracer.watch is not None and (tracer.calls_pytorch or tracer.watch.reads.has_torch)
    return uses_it and _can_restart(tracer) and not tracer.proxy_types.is_pytorchs


def _should_have_had_tensors(tracer: Tracer) -> bool:
    """Code tells NumPy's arrays from tensors on purpose. Other arrays stand for tensors."""
    return tracer.proxy_types is not proxies.NUMPY and _uses_pytorch_on_other_proxies(tracer)
