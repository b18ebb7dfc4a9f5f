"""torchvision's and detectron2's R-CNNs behind one interface, with seeded random weights."""

from __future__ import annotations

import abc
import collections
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ..inputs.scenes import random_boxes

Sizes = list[tuple[int, int]]
Detections = list[dict[str, Tensor]]
"""For each image: its boxes, scores, labels and masks."""

_SPREADS = {"cls_score": 1.5, "bbox_pred": 0.3, "anchor_deltas": 0.3, "bbox_reg": 0.3}
"""The deviation of the outputs of the layers with these names. It is 1 for all others."""


class Detector(abc.ABC):
    """A model, and a batch of images of the given sizes with some objects in each.

    The full model is on ResNet-50 with 80 classes. A `small` one has few channels and proposals.
    """

    model: Any
    pixel_scale: ClassVar[int]

    def __init__(self, sizes: Sizes, small: bool = False, device: str = "cpu") -> None:
        torch.manual_seed(0)
        rng = np.random.default_rng(0)
        self.images, self.objects = [], []
        for height, width in sizes:
            coarse = torch.rand(1, 3, height // 8, width // 8)
            image = torch.nn.functional.interpolate(coarse, (height, width), mode="bilinear")[0]
            self.images.append(self.pixel_scale * image.to(device))
            boxes = torch.from_numpy(random_boxes(rng, 6, (height, width)))
            objects = {
                "boxes": boxes,
                "labels": torch.randint(1, 5, (len(boxes),)),
                "masks": _ellipses(boxes, height, width),
            }
            self.objects.append({key: value.to(device) for key, value in objects.items()})
        self.model = self._build(small).to(device)
        self._scale_weights()

    def detect(self) -> Detections:
        if self.model.training:  # It takes a millisecond.
            self.model.eval()
        with torch.no_grad():
            return self._detect()

    def losses(self) -> Any:
        if not self.model.training:
            self.model.train()
        return self._losses()

    def train_step(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The losses and the gradients of their sum. Each step draws the same samples."""
        torch.manual_seed(0)
        self.model.zero_grad()
        losses = self.losses()
        torch.stack(list(losses.values())).sum().backward()
        parameters = self.model.named_parameters()
        return losses, {name: p.grad for name, p in parameters if p.requires_grad}

    def _scale_weights(self) -> None:
        """As they are drawn, the weights give every box about the same score, or an overflow."""

        def scale_once(name: str, layer: Any) -> None:
            def hook(_: Any, __: Any, output: Tensor) -> Tensor:
                handle.remove()
                if isinstance(layer, torch.nn.Linear):  # Or one class would win for every box.
                    layer.bias -= output.mean(0)
                    output = output - output.mean(0)
                factor = _SPREADS.get(name.rpartition(".")[2], 1.0) / output.std()
                for parameter in layer.parameters(recurse=False):
                    parameter *= factor
                return output * factor

            handle = layer.register_forward_hook(hook)

        for name, layer in self.model.named_modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d | torch.nn.Linear):
                scale_once(name, layer)
        self.detect()

    @abc.abstractmethod
    def _build(self, small: bool) -> Any: ...
    @abc.abstractmethod
    def _detect(self) -> Detections: ...
    @abc.abstractmethod
    def _losses(self) -> Any: ...


def _ellipses(boxes: Tensor, height: int, width: int) -> Tensor:
    x1, y1, x2, y2 = boxes[:, :, None, None].unbind(1)
    x = (2 * torch.arange(width) - x1 - x2) / (x2 - x1)
    y = (2 * torch.arange(height)[:, None] - y1 - y2) / (y2 - y1)
    return (x * x + y * y < 1).to(torch.uint8)


def pyramid_backbone(small: bool, **options: Any) -> Any:
    """ResNet-50 with frozen norms, or four thin convolutions, under torchvision's FPN."""
    from torchvision.models import detection, resnet50
    from torchvision.ops import FrozenBatchNorm2d

    if not small:
        body = resnet50(norm_layer=FrozenBatchNorm2d)
        stages, channels = [f"layer{n}" for n in (1, 2, 3, 4)], [256, 512, 1024, 2048]
    else:
        stages, channels = ["0", "1", "2", "3"], [8] * 4
        layers = [torch.nn.Conv2d(3, 8, 5, 4, 2)]
        layers += [torch.nn.Conv2d(8, 8, 3, 2, 1) for _ in range(3)]
        body = torch.nn.Sequential(collections.OrderedDict(zip(stages, layers, strict=True)))
    names = {stage: str(level) for level, stage in enumerate(stages)}
    return detection.backbone_utils.BackboneWithFPN(body, names, channels, channels[0], **options)


def _small_box_stages() -> dict[str, Any]:
    from torchvision.models.detection import faster_rcnn

    return {
        "min_size": (256, 288, 320),
        "max_size": 480,
        "rpn_post_nms_top_n_train": 100,
        "rpn_post_nms_top_n_test": 100,
        "box_head": faster_rcnn.TwoMLPHead(8 * 7 * 7, 32),
        "box_predictor": faster_rcnn.FastRCNNPredictor(32, 5),
        "box_detections_per_img": 40,
        "box_batch_size_per_image": 64,
    }


class Torchvision(Detector):
    """Mask R-CNN. Subclasses build torchvision's other detectors."""

    pixel_scale = 1

    def _build(self, small: bool) -> Any:
        from torchvision.models.detection import mask_rcnn

        if not small:
            return mask_rcnn.MaskRCNN(pyramid_backbone(small), 81)
        return mask_rcnn.MaskRCNN(
            pyramid_backbone(small),
            **_small_box_stages(),
            mask_head=mask_rcnn.MaskRCNNHeads(8, [8], 1),
            mask_predictor=mask_rcnn.MaskRCNNPredictor(8, 8, 5),
        )

    def _detect(self) -> Detections:
        return list(self.model(self.images))

    def _losses(self) -> Any:
        return self.model(self.images, self.objects)


class FasterRcnn(Torchvision):
    def _build(self, small: bool) -> Any:
        from torchvision.models.detection import FasterRCNN

        backbone = pyramid_backbone(small)
        return FasterRCNN(backbone, **(_small_box_stages() if small else {"num_classes": 81}))


class KeypointRcnn(Torchvision):
    def _build(self, small: bool) -> Any:
        from torchvision.models.detection import keypoint_rcnn

        points = 3 if small else 17
        for objects in self.objects:  # Some are outside their box, and some are not visible.
            low, high = objects["boxes"][:, None].chunk(2, 2)
            shares = (torch.rand(len(low), points, 3) * 1.2 - 0.1).to(low.device)
            places = low + shares[:, :, :2] * (high - low)
            objects["keypoints"] = torch.cat([places, shares[:, :, 2:] > 0.2], 2)
        if not small:
            return keypoint_rcnn.KeypointRCNN(pyramid_backbone(small), 5)
        return keypoint_rcnn.KeypointRCNN(
            pyramid_backbone(small),
            **_small_box_stages(),
            keypoint_head=keypoint_rcnn.KeypointRCNNHeads(8, [8]),
            keypoint_predictor=keypoint_rcnn.KeypointRCNNPredictor(8, points),
        )


class Detectron2(Detector):
    pixel_scale = 255
    config_file: ClassVar[str] = "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml"
    options: ClassVar[dict[str, Any]] = {}
    """Changes to that file, such as `{"MODEL.MASK_ON": False}`."""

    def _build(self, small: bool) -> Any:
        from detectron2 import model_zoo, modeling

        config = model_zoo.get_config(self.config_file)
        model = config.MODEL
        model.DEVICE = "cpu"
        if small:
            model.RESNETS.update(STEM_OUT_CHANNELS=8, RES2_OUT_CHANNELS=16, WIDTH_PER_GROUP=8)
            model.FPN.OUT_CHANNELS = model.ROI_MASK_HEAD.CONV_DIM = model.ROI_BOX_HEAD.FC_DIM = 16
            model.RPN.update(POST_NMS_TOPK_TRAIN=100, POST_NMS_TOPK_TEST=100)
            model.ROI_HEADS.update(NUM_CLASSES=5, BATCH_SIZE_PER_IMAGE=64)
            config.TEST.DETECTIONS_PER_IMAGE = 40
        config.merge_from_list([x for pair in self.options.items() for x in pair])
        return modeling.build_model(config)

    def _detect(self) -> Detections:
        results = [item["instances"] for item in self.model([{"image": x} for x in self.images])]
        return [
            {
                "boxes": found.pred_boxes.tensor,
                "scores": found.scores,
                "labels": found.pred_classes,
                "masks": found.pred_masks,
            }
            for found in results
        ]

    def _losses(self) -> Any:
        from detectron2.structures import BitMasks, Boxes, Instances
        from detectron2.utils.events import EventStorage

        batch = []
        for image, objects in zip(self.images, self.objects, strict=True):
            instances = Instances(
                image.shape[1:],
                gt_boxes=Boxes(objects["boxes"]),
                gt_classes=objects["labels"],
                gt_masks=BitMasks(objects["masks"]),
            )
            batch.append({"image": image, "instances": instances})
        with EventStorage():
            return self.model(batch)
