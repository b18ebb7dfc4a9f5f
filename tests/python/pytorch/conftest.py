import pytest

from detfuse import _core


@pytest.fixture(params=["cpu", "gpu"])
def where(request):
    """A device on which calls take PyTorch's memory."""
    _core.use_torch_memory_on_cpu(request.param == "cpu")
    yield "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")
    _core.use_torch_memory_on_cpu(False)
