import os
from pathlib import Path

import pytest

import detfuse as df
from benchmarks import workloads
from benchmarks.cuda_model import driver_double
from benchmarks.inputs import sweeps


def pytest_addoption(parser):
    parser.addoption("--sweep", action="append", default=[], type=Path, help="a LiDAR .bin file")
    parser.addoption("--columns", type=int, help="the float32 columns of each sweep")


def read_sweep(path, columns):
    try:
        return pytest.param(sweeps.read_sweep(path, columns), id=path.name)
    except (OSError, ValueError) as error:
        raise pytest.UsageError(f"cannot read {path}: {error}") from None


def pytest_configure(config):
    # Tests keep out of the user's kernel cache, and unwritten memory shows as NaN or -1.
    os.environ["DETFUSE_CACHE_DIR"] = str(config.cache.mkdir("detfuse"))
    os.environ["DETFUSE_POISON_MEMORY"] = "1"
    given = [read_sweep(path, config.option.columns) for path in config.option.sweep]
    config.sweeps = given or [pytest.param(sweeps.synthetic_sweep(), id="synthetic")]


def pytest_generate_tests(metafunc):
    if "sweep" in metafunc.fixturenames:
        metafunc.parametrize("sweep", metafunc.config.sweeps)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """CUDA is the GPU or, where there is none, the driver double."""
    if request.param == "cuda" and df.cuda.device_count() == 0:
        pytest.skip("needs a GPU, or the driver double")
    yield request.param
    if driver_double.is_loaded():
        driver_double.driver().cudouble_clear_fault()


@pytest.fixture
def ours(device):
    """Calls `df.ops.NAME` on the device, as `PeerProcess.call` calls a peer: NumPy in and out."""

    def call(name, *args, **kwargs):
        args = workloads.map_arrays(lambda array: df.asarray(array, device=device), args)
        result = getattr(df.ops, name)(*args, **kwargs)
        return [item.numpy() for item in result] if isinstance(result, tuple) else result.numpy()

    return call
