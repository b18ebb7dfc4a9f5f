"""Where the libraries are that other runtimes load to run detfuse's ops."""

from __future__ import annotations

from pathlib import Path

from . import _core

__all__ = ["libtorch_library", "onnxruntime_library"]


def libtorch_library() -> str:
    """The path of the library that registers detfuse's ops with libtorch 2.10 or newer.

    A C++ program that loads it runs AOTInductor packages and TorchScript modules that hold those
    ops, on the CPU and CUDA. In CMake it is `detfuse::torch`. It needs no Python, only the
    libraries beside it. Its errors are `std::runtime_error`, and it has no autograd kernels.

    `torch.ops.load_library` takes it too. Once `detfuse` is imported as well, in either order, the
    package serves the ops as it does alone.
    """
    return str(Path(_core.__file__).parent / "lib" / "libdetfuse_torch.so")


def onnxruntime_library() -> str:
    """The path of the custom-op library with which ONNX Runtime 1.18 or newer runs detfuse's nodes.

    Pass it to `SessionOptions.register_custom_ops_library`, or in C to
    `RegisterCustomOpsLibrary_V2`. It serves the CPU and CUDA providers. It needs no Python, only
    the libraries beside it.
    """
    return str(Path(_core.__file__).parent / "lib" / "libdetfuse_onnxruntime.so")
