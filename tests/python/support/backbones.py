"""Compares an accelerated backbone or layer with the library's own."""

import copy

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import detfuse.torch
from detfuse.torch._models.layers import finishing, layouts


def choose_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(finishing, "on_gpu", lambda x: True)
    monkeypatch.setattr(layouts, "prefers_channels_last", lambda images: True)


def randomised(model):
    """In eval mode, with norms and biases that all matter. Some scales are negative."""
    torch.manual_seed(0)
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, torch.nn.Conv2d):
                torch.nn.init.kaiming_uniform_(module.weight, a=1)
            if getattr(module, "running_var", None) is not None:
                module.running_var.uniform_(0.5, 2)
                module.running_mean.normal_(0, 0.3)
                if module.weight is not None:
                    module.weight.uniform_(0.5, 1.5)[::3] *= -1
            if isinstance(getattr(module, "bias", None), torch.Tensor):
                module.bias.normal_(0, 0.3)
    return model.eval()


def accelerated(model):
    fused = copy.deepcopy(model)
    detfuse.torch.accelerate(fused)
    return fused


class Ops(TorchDispatchMode):
    """The names of the ops that PyTorch runs."""

    def __enter__(self):
        self.names = []
        super().__enter__()
        return self.names

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


def computing_ops(call):
    """Those that PyTorch runs in `call`, but for convolutions, views and allocations."""
    with Ops() as names:
        call()
    return set(names) - {"convolution", "permute", "detach", "empty", "empty_strided"}


def assert_same(found, expected, tolerance=2e-5):
    """In values, types and layouts. `tolerance` is a share of each tensor's largest element."""
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert list(found) == list(expected)
    for ours, theirs in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs
            continue
        assert ours.is_contiguous() == theirs.is_contiguous()
        largest = float(theirs.detach().abs().max()) if theirs.numel() else 0
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * largest)


def results_and_gradients(model, x):
    x = x.clone().requires_grad_()
    results = model(x)
    loss = sum(y.float().sin().sum() for y in tree_leaves(results))
    trained = [p for p in model.parameters() if p.requires_grad]
    gradients = torch.autograd.grad(loss, [x, *trained], allow_unused=True)
    return results, [None if g is None else g.contiguous() for g in gradients]


def assert_same_model(fused, stock, x, tolerance=2e-5):
    with torch.no_grad():
        assert_same(fused(x), stock(x), tolerance)
    assert_same(results_and_gradients(fused, x), results_and_gradients(stock, x), tolerance)


def saved_bytes(model, x):
    """The memory that a call keeps for its backward pass, in maps."""
    storages = {}

    def keep(tensor):
        if tensor.ndim == 4 and tensor.shape[-1] > 1:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model(x.clone().requires_grad_())
    return sum(storage.nbytes() for storage in storages.values())


def seen_by_hook(model, name, x):
    """The model's result, and the inputs and result of each call of one of its modules."""
    seen = []

    def hook(_, inputs, result):
        seen.append(copy.deepcopy((inputs, result)))

    with model.get_submodule(name).register_forward_hook(hook), torch.no_grad():
        return model(x), seen
