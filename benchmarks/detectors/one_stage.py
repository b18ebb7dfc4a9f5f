"""torchvision's RetinaNet, FCOS and SSD behind the interface of `detectors`."""

from __future__ import annotations

import collections
import functools
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from . import Torchvision, pyramid_backbone

_SMALL_SIZES = {"min_size": (112, 128), "max_size": 190}
_SMALL_LIMITS = {"topk_candidates": 60, "detections_per_img": 40}


class _OneStage(Torchvision):
    """A full model has 91 classes. A small one has 5, and few channels and candidates."""

    passing_share: ClassVar[float] = 0.002
    """Of the full model's pairs of an anchor and a class, about so many pass the threshold."""

    def _scale_weights(self) -> None:
        super()._scale_weights()
        with torch.no_grad():
            self._shift_logits(self.model.head.classification_head)

    def _shift_logits(self, classifier: Any) -> None:
        """As in a trained model, most of the scores are to be below the threshold."""
        logits: list[Tensor] = []
        with classifier.register_forward_hook(lambda _, __, output: logits.append(output)):
            self.detect()
        some = logits[0].flatten()[::7]
        share = self.passing_share * 91 / logits[0].shape[2]
        high = some.kthvalue(int(len(some) * (1 - share))).values
        self._lower(classifier, float(high))

    def _lower(self, classifier: Any, high: float) -> None:
        classifier.cls_logits.bias -= high + 3  # The logit of 0.05.


def _five_levels(small: bool) -> Any:
    from torchvision.models import resnet50
    from torchvision.models.detection.backbone_utils import _resnet_fpn_extractor
    from torchvision.ops import FrozenBatchNorm2d
    from torchvision.ops.feature_pyramid_network import LastLevelP6P7

    if small:
        return pyramid_backbone(small)
    body = resnet50(norm_layer=FrozenBatchNorm2d)
    return _resnet_fpn_extractor(body, 5, [2, 3, 4], LastLevelP6P7(256, 256))


class RetinaNet(_OneStage):
    def _build(self, small: bool) -> Any:
        from torchvision.models.detection import retinanet

        backbone, classes = _five_levels(small), 5 if small else 91
        settings = {**_SMALL_SIZES, **_SMALL_LIMITS} if small else {}
        head = self._head(backbone.out_channels, classes)
        return retinanet.RetinaNet(backbone, classes, head=head, **settings)

    def _head(self, channels: int, classes: int) -> Any:
        return None


class RetinaNetV2(RetinaNet):
    """Its head has group norms, and it trains on GIoU."""

    def _head(self, channels: int, classes: int) -> Any:
        from torchvision.models.detection.retinanet import RetinaNetHead

        head = RetinaNetHead(channels, 9, classes, functools.partial(nn.GroupNorm, channels // 8))
        head.regression_head._loss_type = "giou"
        return head


class Fcos(_OneStage):
    def _build(self, small: bool) -> Any:
        from torchvision.models.detection import anchor_utils, fcos

        backbone = _five_levels(small)
        if not small:
            return fcos.FCOS(backbone, 91)
        head, norm = fcos.FCOSHead(32, 1, 5), functools.partial(nn.GroupNorm, 2)
        head.classification_head = fcos.FCOSClassificationHead(8, 1, 5, 1, norm_layer=norm)
        head.regression_head = fcos.FCOSRegressionHead(8, 1, 1, norm)
        anchors = anchor_utils.AnchorGenerator((4, 8, 16, 32, 64), (1.0,))
        settings = {**_SMALL_SIZES, **_SMALL_LIMITS}
        return fcos.FCOS(backbone, 5, anchor_generator=anchors, head=head, **settings)

    def _lower(self, classifier: Any, high: float) -> None:
        classifier.cls_logits.bias -= high + 2.4  # With a centerness of a half, a score of 0.2.


class _Stages(nn.Sequential):  # type: ignore[misc]
    """A small backbone that gives the result of each of its layers."""

    def __init__(self) -> None:
        super().__init__(nn.Conv2d(3, 8, 9, 8, 4), *(nn.Conv2d(8, 8, 3, 2, 1) for _ in range(2)))
        self.out_channels = [8] * len(self)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        maps = collections.OrderedDict()
        for name, layer in self.named_children():
            x = maps[name] = layer(x)
        return maps


class Ssd(_OneStage):
    """SSD300 on VGG-16."""

    def _build(self, small: bool) -> Any:
        from torchvision.models.detection import anchor_utils, ssd

        if not small:
            return ssd.ssd300_vgg16(weights_backbone=None)
        anchors = anchor_utils.DefaultBoxGenerator([[2], [2, 3], [2]], steps=[8, 16, 32])
        return ssd.SSD(_Stages(), anchors, (150, 130), 5, **_SMALL_LIMITS)

    def _lower(self, classifier: Any, high: float) -> None:
        """Raises the background instead."""
        for layer in classifier.module_list:
            last = layer[-1] if isinstance(layer, nn.Sequential) else layer
            last.bias[:: classifier.num_columns] += high + 3


class SsdLite(Ssd):
    """SSDlite on MobileNetV3, whose batch norms train."""

    def _build(self, small: bool) -> Any:
        from torchvision.models.detection import anchor_utils, ssd, ssdlite

        if not small:
            return ssdlite.ssdlite320_mobilenet_v3_large(weights_backbone=None)
        anchors = anchor_utils.DefaultBoxGenerator([[2, 3]] * 3, 0.2, 0.95)
        head = ssdlite.SSDLiteHead([8] * 3, [6] * 3, 5, nn.BatchNorm2d)
        return ssd.SSD(_Stages(), anchors, (160, 160), 5, head=head, **_SMALL_LIMITS)

    def _losses(self) -> Any:
        """A lone image goes in twice: on a map of one place, a batch norm needs two."""
        times = 2 if len(self.images) == 1 else 1
        return self.model(self.images * times, self.objects * times)
