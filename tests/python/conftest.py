import gc
import os

import pytest

import detfuse as df
from benchmarks.cuda_model import driver_double

pytest.register_assert_rewrite(
    "support.compiled",
    "support.detector_checks",
    "support.gradient_oracle",
    "support.migration",
    "support.oracle",
)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="add the cases that take minutes")


def pytest_configure(config):
    # Tests keep out of the user's kernel cache, and unwritten memory shows as NaN or -1.
    os.environ["DETFUSE_CACHE_DIR"] = str(config.cache.mkdir("detfuse"))
    os.environ["DETFUSE_POISON_MEMORY"] = "1"


def pytest_itemcollected(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if {"cuda", "gpu"} & {*item.fixturenames, *(x for x in values if isinstance(x, str))}:
        item.add_marker("gpu")


def pytest_runtest_setup(item):
    if item.get_closest_marker("double") and not driver_double.is_loaded():
        pytest.skip("needs the driver double: run it under ./dev emulate")


@pytest.fixture
def thorough(pytestconfig):
    if not pytestconfig.getoption("thorough"):
        pytest.skip("takes long, mostly to compile its kernels: run it with --thorough")


@pytest.fixture
def cuda():
    """The GPU, or under `./dev emulate` the driver double."""
    if df.cuda.device_count() == 0:
        pytest.skip("needs a GPU, or ./dev emulate")
    yield "cuda:0"
    if driver_double.is_loaded():
        driver_double.driver().cudouble_clear_fault()
        driver_double.limit_memory(0)


@pytest.fixture
def gpu():
    import torch

    if driver_double.is_loaded() or not torch.cuda.is_available():
        pytest.skip("PyTorch needs a real GPU")
    return "cuda:0"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture(autouse=True)
def _empty_allocator():
    yield
    gc.collect(1)
    df.empty_cache()
