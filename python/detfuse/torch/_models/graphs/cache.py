"""A model's graphs: when one is captured, replayed and dropped."""

from __future__ import annotations

import collections
import dataclasses
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from detfuse.torch import _compat

from ..replacement import Replacement
from . import cuda
from .rehearsal import Conditions, rehearse, why_not_tried

MOST_GRAPHS = 32
"""For each model. Past it, the one that has gone longest unused is dropped."""
_PAYS_AFTER = 16
"""A graph that is dropped after fewer replays has cost more than it saved."""
_MOST_PATIENCE = 1024
_MOST_KEYS = 4096
_ATTRIBUTE = "_detfuse_graphs"
"""In a model's `__dict__`, if it is to use graphs. Pickles hold it as True."""

_CAPTURING = threading.Lock()
"""A capture starts by waiting for the whole device, which would break another thread's."""

_Result = TypeVar("_Result")


@dataclasses.dataclass
class _Graph:
    inputs: list[Tensor]
    replay: Callable[[], None]
    results: Any
    conditions: Conditions
    replays: int = 0


class _Graphs:
    holds_no_setting = True
    """A guard need not know this object from another. See `Reads`."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.graphs: collections.OrderedDict[Hashable, _Graph] = collections.OrderedDict()
        self.refusal: str | None = None
        """Why the last rehearsal was not followed by a capture."""
        self._refusals = 0
        self._pool: cuda.Pool | None = None
        self._plain_calls: collections.Counter[Hashable] = collections.Counter()
        self._patience = 1
        """How many plain calls of a kind come before its capture. Wasted captures double it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return bool, (True,)

    def clear(self) -> None:
        if self._pool is not None:
            self._pool.drain()
        self.graphs.clear()
        self._plain_calls.clear()
        self._pool = None

    def results(
        self, model: torch.nn.Module, run: Callable[..., Any], inputs: Sequence[Tensor], key: Any
    ) -> Any:
        """Those of `run(*inputs)`. They may be a graph's own, which the next call overwrites."""
        if graph := self.graphs.get(key):
            if self._replay(graph, inputs) and graph.conditions.hold_for(model):
                graph.replays += 1
                self.graphs.move_to_end(key)
                return graph.results
            self._learn(sum(x.replays for x in self.graphs.values()) >= _PAYS_AFTER)
            self.clear()
        if self._plain_calls[key] < self._patience:
            if len(self._plain_calls) >= _MOST_KEYS:
                self._plain_calls.clear()
            self._plain_calls[key] += 1
            return run(*inputs)
        if why_not_tried(model) or not _CAPTURING.acquire(blocking=False):
            return run(*inputs)
        try:
            del self._plain_calls[key]
            results, conditions = rehearse(model, lambda: run(*inputs), inputs[0].device)
            if isinstance(conditions, str):
                self._refuse(conditions)
            else:
                self._capture(run, inputs, key, conditions)
        finally:
            _CAPTURING.release()
        return results

    def _replay(self, graph: _Graph, inputs: Sequence[Tensor]) -> bool:
        """It starts before the graph's conditions are tested, which then costs no time."""
        assert self._pool is not None
        if not graph.conditions.is_safe():
            return False
        self._pool.take_turn()
        for own, given in zip(graph.inputs, inputs, strict=True):
            own.copy_(given)
        graph.replay()
        return True

    def _capture(
        self, run: Callable[..., Any], inputs: Sequence[Tensor], key: Any, conditions: Conditions
    ) -> None:
        if any(graph.inputs[0].device != inputs[0].device for graph in self.graphs.values()):
            self.clear()
        pool = self._pool or cuda.Pool(inputs[0].device)
        try:
            own = [x.clone() for x in inputs]
            self.graphs[key] = _Graph(own, *pool.capture(lambda: run(*own)), conditions)
        except (RuntimeError, MemoryError) as error:  # The call has its results already.
            self.clear()
            self._refusals, self._patience = 1, _MOST_PATIENCE
            return self._refuse(f"the capture failed: {error}")
        self._pool, self.refusal = pool, None
        if len(self.graphs) > MOST_GRAPHS:
            pool.drain()
            self._learn(self.graphs.popitem(last=False)[1].replays >= _PAYS_AFTER)

    def _learn(self, has_paid: bool) -> None:
        self._patience = 1 if has_paid else min(2 * self._patience, _MOST_PATIENCE)

    def _refuse(self, reason: str) -> None:
        # One rehearsal may have met a cache being filled. A second is likely to be typical.
        self._refusals += 1
        if self._refusals == 2:
            warnings.warn(f"detfuse runs this model with no CUDA graph: {reason}", stacklevel=2)
        self.refusal = reason
        self._learn(False)


class Replayable(Replacement):
    """A model whose inference can be replayed."""

    def use_graphs(self, enabled: bool) -> None:
        if enabled:
            self.__dict__.setdefault(_ATTRIBUTE, True)
        else:
            self._drop_graphs()
            self.__dict__.pop(_ATTRIBUTE, None)

    def why_no_graph(self) -> str | None:
        """For a model that is to use graphs: what is known to rule them out in inference."""
        graphs = self.__dict__.get(_ATTRIBUTE)
        if graphs is None or self.training:
            return None
        return why_not_tried(self) or (graphs.refusal if isinstance(graphs, _Graphs) else None)

    def replayed(
        self,
        run: Callable[..., Any],
        inputs: Sequence[Tensor],
        finish: Callable[[Any], _Result],
        constants: Hashable = None,
    ) -> _Result:
        """`finish(run(*inputs))`, where `run` may be a graph. `finish` must copy what it keeps.

        `run` may read the model, and `constants`, which are part of the graph's key.
        """
        if _ATTRIBUTE not in self.__dict__ or not self._may_replay(inputs[0]):
            return finish(run(*inputs))
        if self.__dict__[_ATTRIBUTE] is True:
            self.__dict__[_ATTRIBUTE] = _Graphs()
        graphs: _Graphs = self.__dict__[_ATTRIBUTE]
        if not graphs.lock.acquire(blocking=False):  # Another thread has the graphs' memory.
            return finish(run(*inputs))
        try:
            kinds = tuple((x.shape, x.dtype, x.device) for x in inputs)
            key = kinds, constants, cuda.settings(inputs[0].device.type)
            return finish(graphs.results(self, run, inputs, key))
        finally:
            graphs.lock.release()

    def _may_replay(self, tensor: Tensor) -> bool:
        return not (
            torch.compiler.is_compiling()
            or not cuda.Pool.serves(tensor)
            or torch.is_grad_enabled()
            or _compat.dispatch_mode_count() > 0
            or _compat.function_mode_count() > 0
            or _compat.is_replica(self)
        )

    def _drop_graphs(self) -> None:
        if isinstance(graphs := self.__dict__.get(_ATTRIBUTE), _Graphs):
            with graphs.lock:
                graphs.clear()

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """`.to()` and the like: graphs would keep the old weights' memory."""
        before = [x.data_ptr() for x in self.parameters()] if _ATTRIBUTE in self.__dict__ else None
        result = super()._apply(*args, **kwargs)
        if before is not None and before != [x.data_ptr() for x in self.parameters()]:
            self._drop_graphs()
        return result
