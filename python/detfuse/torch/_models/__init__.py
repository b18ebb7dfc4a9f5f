"""What `accelerate` puts in place of libraries' modules: a file or a folder for each library."""

from . import detectron2, layers, mmcv, mmdet3d, torchvision, transformers, ultralytics
from .replacement import Methods

REPLACEMENTS: tuple[type[Methods], ...] = (
    *detectron2.REPLACEMENTS,
    *layers.REPLACEMENTS,
    *mmcv.REPLACEMENTS,
    *mmdet3d.REPLACEMENTS,
    *torchvision.REPLACEMENTS,
    *transformers.REPLACEMENTS,
    *ultralytics.REPLACEMENTS,
)
