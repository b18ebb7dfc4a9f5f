"""Plain PyTorch code gives eager mode's values and gradients under `fuse`, with no edit."""

import pytest
import torch
from torch.utils._pytree import tree_leaves
from torchvision.transforms import v2

import detfuse as df
from benchmarks.user_code import JOBS, step
from support.oracle import put, to_torch

LEFT_TO_PYTORCH = {
    "deform_conv": ["__matmul__"],
    "instance_masks": ["__matmul__"],
    "to_the_camera": ["linalg_inv"],
}
ALWAYS_ON_CUDA = ("focal_loss", "to_the_camera", "instance_masks")


def assert_as_eager(name, results, arguments):
    expected = step(JOBS[name].function, arguments)
    torch.testing.assert_close(results, expected, atol=JOBS[name].tolerance, rtol=1e-4)


@pytest.mark.parametrize("name", JOBS)
def test_a_job_is_fused_and_right_at_two_sizes(name):
    fused = df.fuse(JOBS[name].function)
    for scale in (0.02, 0.05):
        arguments = JOBS[name].arguments(scale)
        assert_as_eager(name, step(fused, arguments), arguments)
    assert fused.trace_count == 1
    calls = fused.explain(*arguments).library_calls
    assert [call.op for call in calls] == LEFT_TO_PYTORCH.get(name, [])


@pytest.mark.parametrize("name", JOBS)
def test_a_job_is_right_on_cuda(name, cuda, request):
    if name not in ALWAYS_ON_CUDA:
        request.getfixturevalue("thorough")
    function, arguments = JOBS[name].function, JOBS[name].arguments(0.01)
    trained = [i for i, x in enumerate(arguments) if x.requires_grad]

    def with_gradients(*arrays):
        result = function(*arrays)
        return result, df.grad(result, [arrays[i] for i in trained]) if trained else ()

    results = df.fuse(with_gradients)(*put(cuda, [x.detach() for x in arguments]))
    assert_as_eager(name, tree_leaves(to_torch(results)), arguments)


@pytest.mark.parametrize("lay_out", [lambda x: x, torch.Tensor.contiguous, lambda x: x[:, 3:, 2:]])
def test_torchvisions_transforms_take_an_image_in_any_layout(lay_out):
    transforms = v2.Compose([v2.Resize((24, 32)), v2.Pad([1, 2], 114), v2.CenterCrop(20)])
    pixels = torch.arange(37 * 53 * 3).mul(37).remainder(251).to(torch.uint8).view(37, 53, 3)
    image = lay_out(pixels.permute(2, 0, 1))
    torch.testing.assert_close(df.fuse(transforms)(image), transforms(image), atol=1, rtol=0)


def test_a_number_beside_float64_keeps_its_digits():
    x = torch.tensor([0.3, -1.7], dtype=torch.float64)
    assert df.l1_loss(x, 0.1).item() == pytest.approx((x - 0.1).abs().mean().item(), rel=1e-15)
    assert df.linear(x, x[None], 0.1).item() == pytest.approx((x @ x).item() + 0.1, rel=1e-15)
