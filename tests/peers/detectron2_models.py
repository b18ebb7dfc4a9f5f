"""Small R-CNNs of detectron2 whose inputs, whole results and logged scalars a test can reach."""

import functools

import numpy as np
import pytest
import torch
from detectron2.structures import BitMasks, Boxes, Instances, Keypoints, PolygonMasks
from detectron2.utils.events import EventStorage

from benchmarks.detectors import Detectron2
from support.detector_checks import assert_same_training, with_twin

SIZES = ((200, 310), (260, 190))
FASTER = {"MODEL.MASK_ON": False}
KEYPOINTS = FASTER | {
    "MODEL.KEYPOINT_ON": True,
    "MODEL.ROI_KEYPOINT_HEAD.CONV_DIMS": (8,),
    "MODEL.ROI_KEYPOINT_HEAD.NUM_KEYPOINTS": 3,
}
AGNOSTIC = {
    "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": True,
    "MODEL.ROI_MASK_HEAD.CLS_AGNOSTIC_MASK": True,
}
ROTATED = {
    "MODEL.ANCHOR_GENERATOR.NAME": "RotatedAnchorGenerator",
    "MODEL.PROPOSAL_GENERATOR.NAME": "RRPN",
    "MODEL.RPN.BBOX_REG_WEIGHTS": (1, 1, 1, 1, 1),
    "MODEL.ROI_HEADS.NAME": "RROIHeads",
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIAlignRotated",
    "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS": (10, 10, 5, 5, 1),
}
_TOLERANCES = {"pred_classes": 0, "scores": 1e-4}


def _diamonds(boxes):
    corners = [[(a + c) / 2, b, c, (b + d) / 2, (a + c) / 2, d, a, d] for a, b, c, d in boxes]
    return PolygonMasks([[np.array(points)] for points in corners])


class Model(Detectron2):
    has_polygons = False
    extras = None
    """For each image, more keys of its input."""

    def __init__(self, sizes, options):
        self.options = options
        super().__init__(list(sizes), small=True)
        for objects in self.objects:
            objects["masks"] = objects["masks"].bool()

    def inputs(self):
        extras = self.extras or [{}] * len(self.images)
        return [{"image": x, **more} for x, more in zip(self.images, extras, strict=True)]

    def _detect(self):
        return [item["instances"] for item in self.model(self.inputs())]

    def _losses(self):
        batch = self.inputs()
        for item, objects in zip(batch, self.objects, strict=True):
            boxes = objects["boxes"]
            truth = Instances(item["image"].shape[1:], gt_boxes=Boxes(boxes))
            truth.gt_classes = objects["labels"]
            if len(boxes) > 0:  # Or else detectron2's loader does not set them.
                polygons = self.has_polygons and _diamonds(boxes.tolist())
                truth.gt_masks = polygons or BitMasks(objects["masks"])
            if self.options.get("MODEL.KEYPOINT_ON"):
                centres = torch.cat([truth.gt_boxes.get_centers(), boxes[:, :1] * 0 + 2], 1)
                truth.gt_keypoints = Keypoints(centres[:, None].repeat(1, 3, 1))
            item["instances"] = truth
        with EventStorage() as storage:
            losses = self.model(batch)
        self.scalars = {name: value for name, (value, _) in storage.latest().items()}
        return losses


@functools.cache
def _built(sizes, options):
    return Model(sizes, dict(options))


def twins(options=None, sizes=SIZES, samples_all=True, **settings):
    """One as it is, and one accelerated."""
    pair = with_twin(_built(sizes, tuple((options or {}).items())), **settings)
    for detector in pair if samples_all else ():
        detector.model.proposal_generator.batch_size_per_image = 10**5
        detector.model.roi_heads.batch_size_per_image = 500
    return pair


def assert_same_instances(results, expected):
    """Their fields' order, shapes and types are detectron2's too."""
    for found, wanted in zip(results, expected, strict=True):
        assert found.image_size == wanted.image_size
        assert list(found.get_fields()) == list(wanted.get_fields())
        for name, theirs in wanted.get_fields().items():
            ours = found.get(name)
            assert type(ours) is type(theirs)
            if isinstance(theirs, Boxes):
                ours, theirs = ours.tensor, theirs.tensor
            assert ours.is_contiguous() or not theirs.is_contiguous()
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            if theirs.dtype == torch.bool:  # Rounding moves a few pixels across the threshold.
                assert (ours != theirs).sum() <= 2e-4 * theirs.sum()
            else:
                tolerance = _TOLERANCES.get(name, 2e-3)
                torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance, msg=name)


def assert_trains_alike(fused, stock):
    assert_same_training(fused.train_step(), stock.train_step())
    assert list(fused.scalars) == list(stock.scalars)
    assert fused.scalars == pytest.approx(stock.scalars, rel=1e-4)
