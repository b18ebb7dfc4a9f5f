"""torchvision's one-stage detectors, whose heads score every anchor for every class."""

from .fcos import Fcos
from .retinanet import RetinaNet
from .ssd import Ssd

REPLACEMENTS = (Fcos, RetinaNet, Ssd)
