"""All that is asked of CUDA for graphs. Tests put a stand-in for CPU tensors in its place."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from detfuse._collector import no_collection
from detfuse.torch import _compat


class Pool:
    """Graphs that share their memory. So one's results last only until any of them is replayed."""

    @staticmethod
    def serves(tensor: Tensor) -> bool:
        return bool(tensor.is_cuda) and not torch.cuda.is_current_stream_capturing()

    def __init__(self, device: torch.device) -> None:
        self._device, self._handle = device, torch.cuda.graph_pool_handle()
        self._last_used = torch.cuda.current_stream(device)

    def capture(self, run: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        """What replays `run`, and the results that each replay writes. One runs at a time."""
        graph, lane = torch.cuda.CUDAGraph(), _lane_of(self._device)
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.cuda.device(self._device))
            # Some versions of PyTorch stay on the capturing stream if the capture fails.
            stack.callback(torch.cuda.set_stream, torch.cuda.current_stream())
            # A weight that autocast has cached would not follow its parameter.
            stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
            torch.set_autocast_cache_enabled(False)
            # Another graph that was collected meanwhile would break the capture.
            stack.enter_context(no_collection())
            stream = lane.warm()
            try:
                with torch.cuda.graph(graph, self._handle, stream, capture_error_mode=_MODE):
                    results = run()
            except RuntimeError:
                self._recover(stream)
                raise
        return functools.partial(lane.replay, graph), results

    def _recover(self, stream: Any) -> None:
        """PyTorch's allocator and generator take a failed capture to go on, until one ends well."""
        _compat.stop_allocating_to(self._handle, self._device)
        with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream, capture_error_mode=_MODE):
            torch.zeros(1, device=self._device)

    def take_turn(self) -> None:
        """Puts the current stream behind the one that last used the graphs' memory."""
        self._last_used = _behind(self._last_used)

    def drain(self) -> None:
        """Before any of that memory is given back."""
        self._last_used.synchronize()


_MODE = "thread_local"
"""Other threads, such as a data loader's, may go on using CUDA during a capture."""


class _Lane:
    """The stream on which a device's graphs are captured.

    PyTorch keeps cuBLAS's scratch memory for each stream, for ever. So there is just one, and all
    graphs share that memory, and must take turns.
    """

    def __init__(self, device: torch.device) -> None:
        # Its priority keeps it apart from the streams that programs usually take from PyTorch.
        self._device, self._stream = device, torch.cuda.Stream(device, priority=-1)
        self._lock, self._last_used = threading.Lock(), torch.cuda.current_stream(device)

    def warm(self) -> Any:
        """The stream, with that memory allocated outside any graph's pool."""
        with torch.cuda.stream(self._stream):
            square = torch.zeros(8, 8, device=self._device)
            torch.addmm(square[0], square, square @ square)
        return self._stream

    def replay(self, graph: Any) -> None:
        with self._lock:
            self._last_used = _behind(self._last_used)
            graph.replay()


_lane_of = functools.cache(_Lane)


def _behind(earlier: Any) -> Any:
    """The current stream of its device, which now waits for it."""
    stream = torch.cuda.current_stream(earlier.device)
    if stream != earlier:
        stream.wait_stream(earlier)
    return stream


def settings(device: str) -> tuple[Any, ...]:
    """PyTorch's global settings that choose kernels or types."""
    cudnn, cuda = torch.backends.cudnn, torch.backends.cuda
    return (
        torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device),
        torch.is_inference_mode_enabled(),
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        (cudnn.enabled, cudnn.benchmark, cudnn.deterministic),
        _compat.tf32_setting(cudnn),
        _compat.tf32_setting(cuda.matmul),
        cuda.matmul.allow_fp16_reduced_precision_reduction,
        cuda.matmul.allow_bf16_reduced_precision_reduction,
        (cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.cudnn_sdp_enabled()),
    )
