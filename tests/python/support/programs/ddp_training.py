"""Trains a small model through ROIAlign and pillar scatter. test_workers.py runs it.

usage: [torchrun ...] ddp_training.py FOLDER

Each rank takes one of two samples in each step. Without torchrun, one process takes both.
"""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import detfuse as df

STEPS = 4
SAMPLES = 2


class Detector(torch.nn.Module):
    """The encoder's gradient passes through both ops."""

    def __init__(self, pillar_scatter, roi_align):
        super().__init__()
        self.pillar_scatter, self.roi_align = pillar_scatter, roi_align
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.encoder = torch.nn.Linear(4, 6)
            self.backbone = torch.nn.Conv2d(6, 5, 3, padding=1)
            self.head = torch.nn.Linear(5 * 2 * 2, 1)

    def forward(self, pillars, coors, boxes):
        canvas = self.pillar_scatter(self.encoder(pillars).tanh(), coors, (12, 16))
        crops = self.roi_align(self.backbone(canvas), [boxes], 2, aligned=True)
        return self.head(crops.flatten(1))


def sample(step, index):
    """The model's arguments, whose sizes differ between steps and between ranks."""
    generator = torch.Generator().manual_seed(step * SAMPLES + index)
    count = 60 + 7 * step + 20 * index
    cells = torch.randperm(12 * 16, generator=generator)[:count]
    coors = torch.stack([cells * 0, cells * 0, cells // 16, cells % 16], 1).int()
    corners = torch.rand(3 + step + index, 2, 2, generator=generator) * 5 + 0.5
    return torch.randn(count, 4, generator=generator), coors, corners.cumsum(1).flatten(1)


def train(model, indices):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(STEPS):
        optimiser.zero_grad()
        losses = [(model(*sample(step, index)) - 1).square().mean() for index in indices]
        torch.stack(losses).mean().backward()
        optimiser.step()


def compilations_in_turn(rank):
    """How much this rank compiles for a new function that the ranks call one after the other."""
    before = df.stats().compilations
    for turn in range(SAMPLES):
        if turn == rank:
            df.fuse(lambda x: x * 3 + 1)(torch.ones(2))
        dist.barrier()
    return df.stats().compilations - before


def main(folder):
    model = Detector(df.ops.pillar_scatter, df.ops.roi_align)
    name, report = os.environ.get("RANK", "single"), {}
    if name == "single":
        train(model, range(SAMPLES))
    else:
        rank = int(name)
        store = dist.FileStore(str(folder / "store"), SAMPLES)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=SAMPLES)
        train(torch.nn.parallel.DistributedDataParallel(model), [rank])
        report["in_turn"] = compilations_in_turn(rank)
        dist.destroy_process_group()
    report |= {"weights": model.state_dict(), "compilations": df.stats().compilations}
    torch.save(report, folder / f"{name}.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
