"""`python -m detfuse`."""

import os
import re
import subprocess
import sys

import pytest

import detfuse as df
from support.oracle import run_python


def report(*arguments, **environment):
    command = [sys.executable, "-m", "detfuse", *arguments]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )


def test_it_reports_the_version_and_what_kernels_use_of_the_cpu():
    done = report(OMP_NUM_THREADS="1", DETFUSE_CPU_ISA="sse2")
    assert (done.returncode, done.stderr) == (0, "")
    assert f"detfuse   {df.__version__}" in done.stdout
    assert re.search(r"^CPU .*sse2.*\n +128-bit vectors on 1 thread,", done.stdout, re.M)


def test_it_names_the_folder_of_its_cmake_package():
    assert "detfuseConfig.cmake" in os.listdir(report("--cmake-dir").stdout.removesuffix("\n"))


def test_it_reports_the_driver_each_gpu_and_nvrtc(cuda):
    shown = report().stdout
    assert re.search(r"^Driver +for CUDA 1\d\.\d", shown, re.M)
    assert len(re.findall(r"^cuda:\d+ .*, sm_\d+, .* GiB$", shown, re.M)) == df.cuda.device_count()
    assert re.search(rf"^NVRTC +{df.cuda.nvrtc_version()}, for sm_.*nvrtc", shown, re.M)


@pytest.mark.double
@pytest.mark.parametrize(
    ("environment", "advice"),
    [
        ({"CUDOUBLE_HIDE": "cuInit"}, "install NVIDIA's driver, 525 or newer"),
        ({"DETFUSE_NVRTC": "/missing"}, "its extra [cu13]"),
        ({"DETFUSE_NVRTC": "/missing", "CUDOUBLE_DRIVER_VERSION": "12040"}, "its extra [cu12]"),
        ({"CUDOUBLE_SM": "35"}, "cannot compile for sm_35"),
        ({"PATH": ""}, "install graphviz"),
    ],
    ids=["driver", "nvrtc", "nvrtc_for_an_older_driver", "old_gpu", "graphviz"],
)
def test_it_says_what_to_install(environment, advice):
    done = report(**environment)
    assert done.returncode == 0
    assert advice in done.stdout


def test_it_shows_the_cache_and_clears_nothing_but_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("DETFUSE_CACHE_DIR", str(tmp_path))
    assert f"0 kernels in {tmp_path}" in report("cache").stdout
    run_python("import detfuse as df, numpy as np; df.exp(np.ones(3))")
    (kernel,) = (path for path in tmp_path.rglob("*") if path.is_file())
    others = {tmp_path / "thesis.txt", kernel.with_name("notes.txt"), kernel.with_stem("mine")}
    for path in others:
        path.write_text("kept")

    assert f"1 kernel in {tmp_path}" in report("cache").stdout
    assert "off; 1 kernel" in report("cache", DETFUSE_CACHE_MB="0").stdout
    assert report("cache", "--clear").stdout.startswith("Removed 1 of 1 kernels")
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == others


def test_a_bad_setting_is_named_without_a_traceback():
    done = report("cache", DETFUSE_CACHE_MB="lots")
    assert done.returncode == 1
    assert done.stderr == "detfuse: DETFUSE_CACHE_MB must be a whole number of MiB, got 'lots'\n"
