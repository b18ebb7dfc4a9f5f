import pytest
import torch


@pytest.fixture
def exact_gpu(gpu, monkeypatch):
    """A real GPU whose convolutions do not round to TF32."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return gpu
