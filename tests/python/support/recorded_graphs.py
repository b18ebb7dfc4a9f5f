"""A stand-in for CUDA graphs on CPU tensors, for here and tests/peers.

A capture records the ops that run. A replay runs those again on the same memory, and nothing else.
"""

import contextlib
from unittest import mock

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_unflatten

from benchmarks.measure.counting import count
from detfuse.torch._models.graphs import cuda
from detfuse.torch._models.shared import padding


class Log:
    """`waits` has those of each captured region. CUDA would have refused any."""

    def __init__(self):
        self.captures, self.replays, self.waits = 0, 0, []


def _pool_class(log):
    class Pool:
        def __init__(self, device):
            pass

        @staticmethod
        def serves(tensor):
            return True

        def capture(self, run):
            log.captures += 1
            log.waits.append(dict(count(run).waits))
            results, structure = tree_flatten(run())
            recording = make_fx(lambda: tree_flatten(run())[0])()
            for node in recording.graph.find_nodes(op="get_attr"):  # A graph knows only addresses.
                held = getattr(recording, node.target).detach()
                delattr(recording, node.target)
                setattr(recording, node.target, held)

            def replay():
                log.replays += 1
                with torch.autocast("cpu", enabled=False):
                    for own, new in zip(results, recording(), strict=True):
                        own.copy_(new)

            for result in results:  # A capture computes nothing.
                result.fill_(-1)
            return replay, tree_unflatten(results, structure)

        def take_turn(self):
            pass

        drain = take_turn

    return Pool


@contextlib.contextmanager
def recorded_graphs():
    log = Log()
    with mock.patch.object(cuda, "Pool", _pool_class(log)), padding.forced():
        yield log
    assert not any(log.waits), log.waits


@contextlib.contextmanager
def real_graphs():
    """The same log, of CUDA's own."""
    log, capture = Log(), cuda.Pool.capture

    def counted(pool, run):
        replay, results = capture(pool, run)
        log.captures += 1

        def counted_replay():
            log.replays += 1
            replay()

        return counted_replay, results

    with mock.patch.object(cuda.Pool, "capture", counted):
        yield log
