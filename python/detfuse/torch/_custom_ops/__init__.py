"""Lets `torch.compile`, `torch.export` and `torch.jit.trace` record a call of a fused function.

They record it as one of the custom ops in `torch.ops.detfuse`: a detection op under its own name,
and any other function as `fused`, whose first argument holds its trace as a string.

    schemas        the ops' signatures, which may never change
    registration   defines the ops, and their kernels for real, fake and autograd calls
    recording      traces a function for tensors that may have no data
    symbols        hides a size's formula from `torch.export`
    fake           the sizes of its results, in PyTorch's symbols
    invocation     picks the op for a call, and its arguments. Begin here
    dynamo         what Dynamo traces in place of the call
"""
