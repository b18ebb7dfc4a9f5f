"""Replacements for torchvision's detectors and their parts."""

from . import one_stage
from .pooler import Pooler
from .rcnn import Rcnn
from .roi_heads import RoiHeads
from .rpn import ProposalNetwork
from .transform import InputTransform

REPLACEMENTS = (InputTransform, Pooler, ProposalNetwork, Rcnn, RoiHeads, *one_stage.REPLACEMENTS)
