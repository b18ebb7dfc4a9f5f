"""All that is asked of CUDA for graphs. Tests put a stand-in for CPU tensors in its place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Pool:
    """Graphs that share their memory. So one's results last only until any of them is replayed."""

    @staticmethod
    def serves(tensor: Tensor) -> bool:
        return bool(tensor.is_cuda) and not torch.cuda.is_current_stream_capturing()

    def __init__(self, device: torch.device) -> None:
        self._device, self._handle = device, torch.cuda.graph_pool_handle()
        self._capturing = torch.cuda.Stream(device)
        self._last_used = torch.cuda.current_stream(device)

    def capture(self, run: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        """What replays `run`, and the results that each replay writes."""
        graph, had_cache = torch.cuda.CUDAGraph(), torch.is_autocast_cache_enabled()
        # A weight that autocast has cached would not follow its parameter.
        torch.set_autocast_cache_enabled(False)
        try:
            with (
                torch.cuda.device(self._device),
                torch.cuda.graph(graph, self._handle, self._capturing, capture_error_mode=_MODE),
            ):
                results = run()
        finally:
            torch.set_autocast_cache_enabled(had_cache)
        return graph.replay, results

    def take_turn(self) -> None:
        """Puts the current stream behind the one that last used the graphs' memory."""
        stream = torch.cuda.current_stream(self._device)
        if stream != self._last_used:
            stream.wait_stream(self._last_used)
            self._last_used = stream

    def drain(self) -> None:
        """Before any of that memory is given back."""
        self._last_used.synchronize()


_MODE = "thread_local"
"""Other threads, such as a data loader's, may go on using CUDA during a capture."""


def settings(device: str) -> tuple[Any, ...]:
    """PyTorch's global settings that choose kernels or types."""
    cudnn, cuda = torch.backends.cudnn, torch.backends.cuda
    return (
        torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device),
        torch.is_inference_mode_enabled(),
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        (cudnn.enabled, cudnn.benchmark, cudnn.deterministic),
        # PyTorch 2.9 has new names, and refuses the old ones once those are used.
        cudnn.conv.fp32_precision if hasattr(cudnn, "conv") else cudnn.allow_tf32,
        cuda.matmul.fp32_precision if hasattr(cudnn, "conv") else cuda.matmul.allow_tf32,
        cuda.matmul.allow_fp16_reduced_precision_reduction,
        cuda.matmul.allow_bf16_reduced_precision_reduction,
        (cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.cudnn_sdp_enabled()),
    )
