"""Where the libraries are that other runtimes load to run detfuse's ops."""

from __future__ import annotations

from pathlib import Path

from . import _core

__all__ = ["onnxruntime_library"]


def onnxruntime_library() -> str:
    """The path of the custom-op library with which ONNX Runtime 1.18 or newer runs detfuse's nodes.

    Pass it to `SessionOptions.register_custom_ops_library`, or in C to
    `RegisterCustomOpsLibrary_V2`. It serves the CPU and CUDA providers. It needs no Python, only
    the libdetfuse.so beside it.
    """
    return str(Path(_core.__file__).parent / "lib" / "libdetfuse_onnxruntime.so")
