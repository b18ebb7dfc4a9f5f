"""Replacements for detectron2's R-CNN and its parts."""

from .poolers import Pooler, RoiAlignRotated
from .rcnn import Rcnn
from .roi_heads import RoiHeads
from .rpn import ProposalNetwork

REPLACEMENTS = (Pooler, ProposalNetwork, Rcnn, RoiAlignRotated, RoiHeads)
