"""Traces PyTorch code inside a fused function.

Each call of PyTorch's becomes detfuse's ops if it can. Otherwise it becomes a library call, which
PyTorch makes between the fused parts each time that the function runs.

    interception           sends every call of PyTorch's to `dispatch`
    dispatch               decides what becomes of a call. Begin here
    proxies                the proxies that pass for tensors, sizes and numbers of PyTorch's
    lowerings, spellings   detfuse's ops for each of PyTorch's functions
    rerouting              the same for torchvision's and detectron2's ops
    attributes             a tensor's attributes, such as `requires_grad`
    subclasses             the subclass of `torch.Tensor` that a result has
    recipes                computes at once a tensor that needs no argument's data
    library_call           adds a library call to the trace, and makes it later
    shape_inference        the types and sizes of its results
    eager_layouts          the layouts of its operands
    autograd_function      a `torch.autograd.Function` as a library call
    dry_run                runs such a function's `forward`, and undoes its effects
    backward_hooks         a module's backward hooks as library calls
    tree                   walks nested arguments
"""
