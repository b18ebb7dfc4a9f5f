"""One training step of an accelerated Mask R-CNN on one of two ranks. test_workers.py runs it.

usage: ddp_detector.py FOLDER RANK
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist

from benchmarks.detectors import Torchvision
from detfuse.torch import accelerate
from detfuse.torch._models.shared import padding
from support.detector_checks import without_objects


def detector_of(rank):
    """The second rank has no object, so its mask head has only padding to work on."""
    detector = Torchvision([(200, 310), (260, 190)], small=True)
    detector.model.rpn.fg_bg_sampler.batch_size_per_image = 10**6
    detector.model.roi_heads.fg_bg_sampler.batch_size_per_image = 500
    without_objects(detector, range(2 * rank))
    return detector


def main(folder, rank):
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    detector = detector_of(rank)
    accelerate(detector.model)
    detector.model = torch.nn.parallel.DistributedDataParallel(detector.model.train())
    with padding.forced():
        detector.train_step()  # A parameter that this left out would make the next step raise.
        gradients = detector.train_step()[1]
    torch.save(list(gradients.values()), folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
