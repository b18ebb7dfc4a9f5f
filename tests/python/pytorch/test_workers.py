"""DataLoader workers, and ranks of DistributedDataParallel."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision

import detfuse as df
from support.oracle import randint
from support.programs import ddp_detector, ddp_training


@df.fuse
def resized(image):
    """Large enough to run on several threads."""
    x = image.permute(2, 0, 1)[None].float() / 255
    return df.interpolate(x, size=(200, 300), mode="bilinear")[0]


def photo(index):
    return randint(0, 256, 50 + index, 70, 3, seed=index, dtype=torch.uint8)


class Photos(torch.utils.data.Dataset):
    """Item 4 has an index out of range, and item 5 goes to the GPU."""

    def __init__(self):
        self.transform = resized

    def __getitem__(self, index):
        if index == 4:
            return df.index_select(torch.ones(2), 0, torch.tensor([7]))
        if index == 5:
            return df.neg(df.asarray(np.ones(2), device="cuda")).numpy()
        before = df.stats().compilations
        image = self.transform(photo(index))
        compiled = df.stats().compilations - before
        # The parent has not seen this function, so the worker traces and loads it.
        return image, df.fuse(lambda x: x.amax((1, 2)) * 0.75)(image), compiled


def load(indices, method):
    loader = torch.utils.data.DataLoader(
        Photos(),
        batch_sampler=[[index] for index in indices],
        num_workers=2 if method == "fork" else 1,
        multiprocessing_context=method,
        timeout=120,
    )
    return iter(loader)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_use_the_parent_s_kernels_load_their_own_and_report_errors(method):
    resized(photo(9))
    batches = load([0, 1, 4, 2, 3], method)
    for index in (0, 1, 4, 2, 3):
        if index == 4:
            with pytest.raises(df.BoundsError, match="is 7"):
                next(batches)
            continue
        image, peaks, compiled = next(batches)
        expected = F.interpolate(
            photo(index).permute(2, 0, 1)[None] / 255, (200, 300), mode="bilinear"
        )
        torch.testing.assert_close(image, expected)
        torch.testing.assert_close(peaks, expected.amax((2, 3)) * 0.75)
        assert compiled == 0
    assert list(batches) == []


def test_after_the_parent_has_used_cuda_only_a_spawned_worker_can(cuda):
    Photos()[5]
    forked = load([5], "fork")
    with pytest.raises(df.DeviceError, match="'spawn'"):
        next(forked)
    assert list(forked) == []
    assert [batch.tolist() for batch in load([5], "spawn")] == [[[-1, -1]]]


def pillar_scatter_in_pytorch(features, coors, shape):
    canvas = features.new_zeros(*shape, features.shape[1])
    return canvas.index_put((coors[:, 2], coors[:, 3]), features).permute(2, 0, 1)[None]


def test_two_ranks_share_a_kernel_cache_and_end_with_the_weights_of_one_process(tmp_path):
    environment = os.environ | {
        "DETFUSE_CACHE_DIR": str(tmp_path / "cache"),
        # The ranks meet through files and talk on loopback, so nothing listens on another address.
        "GLOO_SOCKET_IFNAME": "lo",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    torchrun = [
        *("-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"),
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file"),
        f"--rdzv-endpoint={tmp_path / 'rendezvous'}",
    ]
    for launcher in (torchrun, []):
        command = [sys.executable, *launcher, ddp_training.__file__, tmp_path]
        subprocess.run(command, env=environment, check=True, timeout=300)
    first, second, single = (torch.load(tmp_path / f"{name}.pt") for name in (0, 1, "single"))

    reference = ddp_training.Detector(pillar_scatter_in_pytorch, torchvision.ops.roi_align)
    for name, initial in reference.state_dict().items():
        assert (first["weights"][name] - initial).abs().max() > 1e-3, name
    ddp_training.train(reference, range(2))
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    torch.testing.assert_close(first["weights"], single["weights"])
    torch.testing.assert_close(first["weights"], reference.state_dict())

    assert (first["in_turn"], second["in_turn"]) == (1, 0)
    assert first["compilations"] + second["compilations"] > 1
    assert single["compilations"] == 0


def test_two_ranks_of_an_accelerated_detector_get_the_mean_of_torchvision_s_gradients(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, ddp_detector.__file__, tmp_path]
    ranks = [subprocess.Popen([*command, rank], env=environment) for rank in "01"]
    own = [ddp_detector.detector_of(rank).train_step()[1].values() for rank in (0, 1)]
    assert [rank.wait(300) for rank in ranks] == [0, 0]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    for found, one, other in zip(first, *own, strict=True):
        assert (found - (one + other) / 2).abs().max() <= 1e-4 * one.abs().max()
