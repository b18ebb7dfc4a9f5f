"""Runs PyTorch in a process that has loaded the libtorch library, and never imports detfuse.

As a script it is that process. It takes the library's path and a folder with the jobs.
"""

import os
import subprocess
import sys
from pathlib import Path

import torch
from torch.utils._pytree import tree_map_only


def outcomes(library, folder, jobs, device="cpu"):
    """By name, each job's results on the CPU, or the message of its error.

    A job is the name of an overload with its keyword arguments, or the path of a TorchScript module
    with its arguments. DETFUSE_TEST_PYTHON names another interpreter, to try another PyTorch.
    """
    torch.save(jobs, folder / "jobs")
    python = os.environ.get("DETFUSE_TEST_PYTHON", sys.executable)
    command = [python, __file__, library, folder, device]
    subprocess.run(command, check=True, timeout=600)
    return torch.load(folder / "outcomes")


def _run(target, arguments, device):
    if target.endswith(".pt"):
        from torch.jit._serialization import load  # PyTorch 2.16 has no public name for it.

        return load(target, map_location=device)(*arguments)
    packet, _, overload = target.partition(".")
    return getattr(getattr(torch.ops.detfuse, packet), overload or "default")(**arguments)


def _outcome(target, arguments, device):
    def moved(tensor):
        if device == "cpu":
            return tensor
        tensor = tensor.to(device)
        # Only a call on the current stream sees the right elements, since they come late.
        late = torch.zeros_like(tensor)
        torch.cuda._sleep(2_000_000)
        return late.copy_(tensor)

    try:
        results = _run(target, tree_map_only(torch.Tensor, moved, arguments), device)
    except RuntimeError as error:
        return str(error)
    return tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), results)


def _main(library, folder, device):
    torch.ops.load_library(library)
    jobs = torch.load(Path(folder) / "jobs")
    if device != "cpu":
        torch.cuda.set_stream(torch.cuda.Stream(device))
    found = {name: _outcome(*job, device) for name, job in jobs.items()}
    assert "detfuse" not in sys.modules
    torch.save(found, Path(folder) / "outcomes")


if __name__ == "__main__":
    _main(*sys.argv[1:])
