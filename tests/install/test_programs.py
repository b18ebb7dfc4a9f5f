"""C and C++ programs that are built outside the checkout, against the installed wheel."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from benchmarks.inputs.sweeps import read_sweep, shifted_copies, synthetic_sweep


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def build(installed, checkout):
    """Copies a CMake project out of the checkout and builds it. Gives the copy's folder."""
    package = output_of(installed.python, "-I", "-m", "detfuse", "--cmake-dir").strip()

    def build_project(path, *options):
        folder = shutil.copytree(checkout / path, installed.folder / "my projects" / path)
        output_of("cmake", "-B", "build", f"-Ddetfuse_DIR={package}", *options, cwd=folder)
        output_of("cmake", "--build", "build", cwd=folder)
        return folder

    return build_project


@pytest.fixture(scope="module")
def lidar(build):
    return build("examples/lidar")


@pytest.fixture(scope="module")
def emulate():
    if not (path := os.environ.get("DETFUSE_EMULATOR")):
        pytest.skip("needs the driver double, which ./dev test-install builds")
    return path


@pytest.fixture(scope="module")
def sweeps(pytestconfig):
    return [*map(read_sweep, pytestconfig.getoption("sweep"))] or [synthetic_sweep()]


class Pillars:
    """The LiDAR example on one back end. The C program has no kernel cache, and no Python."""

    def __init__(self, installed, lidar, folder, emulate=None):
        self.lidar, self.folder = lidar, folder
        self.driver = [emulate] if emulate else []
        self.python = [*self.driver, installed.python]
        self.variables = {"PATH": os.defpath, "HOME": folder, "DETFUSE_CACHE_MB": "0"}

    def save(self, *targets):
        script = self.lidar / "save_pillars.py"
        output_of(*self.python, script, "pillars.df", *targets, cwd=self.folder, env=self.variables)

    def run(self, sweep, *options, has_nvrtc=True):
        sweep.tofile(self.folder / "sweep.bin")
        command = [*self.driver, *([] if has_nvrtc else ["env", "DETFUSE_NVRTC=/nonexistent"])]
        command += [self.lidar / "build/pillars", "pillars.df", "sweep.bin", str(sweep.shape[1])]
        command += ["results.bin", *options, *["--cuda"] * len(self.driver)]
        return subprocess.run(
            command, cwd=self.folder, env=self.variables, capture_output=True, text=True
        )

    def assert_matches_python(self, sweeps, *options, has_nvrtc=True):
        """Python calls the function itself, and never reads the file."""
        np.savez(self.folder / "sweeps.npz", *sweeps)
        script = f"""
import sys, numpy as np, detfuse as df, save_pillars
for name, sweep in np.load(sys.argv[1] + "/sweeps.npz").items():
    results = save_pillars.pillars(df.asarray(sweep, device="{"cuda" if self.driver else "cpu"}"))
    np.savez(sys.argv[1] + "/" + name, **{{key: x.numpy() for key, x in results.items()}})
"""
        output_of(*self.python, "-c", script, self.folder, cwd=self.lidar, env=self.variables)
        for number, sweep in enumerate(sweeps):
            expected = np.load(self.folder / f"arr_{number}.npz")
            canvas, cells = expected["canvas"], expected["cells"]
            assert canvas.any() == (len(sweep) > 0)
            done = self.run(sweep, *options, has_nvrtc=has_nvrtc)
            assert (done.returncode, done.stderr) == (0, "")
            assert done.stdout.endswith(f"result['cells']: {len(cells)} 3\n")
            assert (self.folder / "results.bin").read_bytes() == canvas.tobytes() + cells.tobytes()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_c_program_gives_the_bits_that_python_does(
    installed, lidar, sweeps, tmp_path, device, request
):
    emulate = request.getfixturevalue("emulate") if device == "cuda" else None
    pillars = Pillars(installed, lidar, tmp_path, emulate)
    pillars.save()
    pillars.assert_matches_python(sweeps)


def test_with_kernels_in_the_file_it_needs_no_nvrtc_for_any_size(
    installed, lidar, sweeps, tmp_path, emulate
):
    pillars = Pillars(installed, lidar, tmp_path, emulate)
    pillars.save("sm_90")
    first = sweeps[0]
    others = [shifted_copies(first, 2), first[:777, :4].copy(), first[:1], first[:0]]
    pillars.assert_matches_python([*sweeps, *others], "--trust-kernels", has_nvrtc=False)
    untrusted = pillars.run(first, has_nvrtc=False)
    assert untrusted.returncode == 1
    assert "NVRTC" in untrusted.stderr


def test_a_cpp_program_builds_and_keeps_its_own_llvm(build, installed):
    version = installed.run("import detfuse; print(detfuse.__version__)").stdout.strip()
    folder = build("tests/install/consumer", f"-DVERSION={version}")
    shown = output_of(folder / "build/app", env={"HOME": folder})
    assert shown == f"detfuse {version} keeps 1 2\nShapeError\nits own LLVM\n"


def test_the_folder_of_libraries_serves_alone(installed, lidar, tmp_path):
    (folder,) = installed.folder.glob("env/lib/*/site-packages/detfuse/lib")
    copy = shutil.copytree(folder, tmp_path / "lib")
    loaded = output_of("ldd", lidar / "build/pillars", env={"LD_LIBRARY_PATH": copy})
    assert f"{copy}/libdetfuse.so" in loaded
    assert "not found" not in loaded
    assert "site-packages" not in loaded


@pytest.mark.parametrize("library_first", [False, True])
def test_python_and_the_c_interface_share_one_runtime(installed, library_first):
    (path,) = installed.folder.glob("env/lib/*/site-packages/detfuse/lib/libdetfuse.so")
    steps = ["import detfuse as df", f"library = ctypes.CDLL({str(path)!r})"]
    script = f"""
import ctypes
{"; ".join(steps[::-1] if library_first else steps)}
float32, cpu, tensor = 0x012002, ctypes.c_uint64(1), ctypes.c_void_p()
shape = ctypes.byref(ctypes.c_int64(1 << 20))
print(library.detfuse_empty(float32, shape, 1, cpu, None, ctypes.byref(tensor)))
print(df.memory_stats().bytes_in_use >> 20)
"""
    done = installed.run(script)
    assert (done.stderr, done.stdout.split()) == ("", ["0", "4"])
