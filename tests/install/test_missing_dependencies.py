import os
import subprocess
import sys
import sysconfig

import pytest


def without(package):
    return f"-DCMAKE_DISABLE_FIND_PACKAGE_{package}=ON"


@pytest.fixture
def configure(checkout, tmp_path):
    """Runs CMake as ./dev does, and gives its errors as one line."""

    def run(*options, **variables):
        command = ["cmake", "-S", checkout, "-B", tmp_path / "build", "-G", "Ninja"]
        command += ["-DDETFUSE_BUILD_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}"]
        command += [f"-DCMAKE_PREFIX_PATH={sysconfig.get_path('platlib')}", *options]
        result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        return " ".join(result.stderr.split()) if result.returncode else ""

    return run


@pytest.mark.parametrize(
    ("option", "name", "command"),
    [
        ("-DCMAKE_CXX_FLAGS=-nostdinc++", "a newer C++20 compiler", "apt-get install g++-12"),
        (without("LLVM"), "LLVM 14", "apt-get install llvm-dev"),
        (without("ZLIB"), "ZLIB", "zlib1g-dev"),
        (without("OpenMP"), "OpenMP", "libomp-dev"),
        ("-DDETFUSE_CUDA_INCLUDE_DIR=/nonexistent", "cuda.h", "pip install nvidia-cuda-runtime"),
        ("-DDETFUSE_DLPACK_INCLUDE_DIR=/nonexistent", "dlpack", "apt-get install libdlpack-dev"),
        (without("Python"), "Python 3.10", "apt-get install python3-dev"),
        (without("nanobind"), "nanobind", "pip install nanobind"),
        (without("Boost"), "Boost.Context", "apt-get install libboost-context-dev"),
        (without("GTest"), "GoogleTest", "apt-get install libgmock-dev"),
    ],
)
def test_a_missing_dependency_is_named_with_its_command(configure, option, name, command):
    what, _, how = configure(option).partition("To get it:")
    assert f"detfuse needs {name}" in what
    assert command in how


def test_an_old_dlpack_is_refused_for_the_python_module(configure, tmp_path):
    (tmp_path / "dlpack").mkdir()
    (tmp_path / "dlpack/dlpack.h").write_text("#define DLPACK_VERSION 60\n")
    errors = configure(f"-DDETFUSE_DLPACK_INCLUDE_DIR={tmp_path}")
    assert "detfuse needs DLPack 1.2" in errors
    assert "pip install apache-tvm-ffi" in errors


def test_the_same_build_folder_works_once_there_is_a_compiler(configure):
    errors = configure(CXX="/nonexistent/c++")
    assert "detfuse needs a C++20 compiler. To get it: sudo apt-get install g++" in errors
    assert configure() == ""
