"""The C example, compiled against the package's own header and library."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import detfuse as df
from benchmarks.inputs.sweeps import synthetic_sweep
from lidar import save_pillars


def test_it_gives_the_bits_that_python_does(tmp_path):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    package = Path(df._core.__file__).parent
    source = Path(save_pillars.__file__).with_name("pillars.c")
    strict = "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"
    library = f"-I{package}/include", f"-L{package}/lib", f"-Wl,-rpath,{package}/lib", "-ldetfuse"
    subprocess.run(["cc", *strict, source, *library, "-o", tmp_path / "pillars"], check=True)
    save_pillars.pillars.save(tmp_path / "pillars.df", np.zeros((9, 5), np.float32))

    def run(pipeline):
        command = ["./pillars", pipeline, "sweep.bin", "5", "results.bin"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    sweep = synthetic_sweep()
    sweep.tofile(tmp_path / "sweep.bin")
    canvas, cells = save_pillars.pillars(sweep).values()
    assert len(cells) > 1000
    expected = f"result['canvas']: 16 256 256\nresult['cells']: {len(cells)} 3\n"
    done = run("pillars.df")
    assert (done.stderr, done.stdout) == ("", expected)
    assert (tmp_path / "results.bin").read_bytes() == canvas.tobytes() + cells.tobytes()

    done = run("sweep.bin")
    assert done.returncode == 1
    assert "not a file" in done.stderr
