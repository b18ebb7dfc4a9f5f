"""transformers' RT-DETR and Deformable DETR, with the interface of `detectors.Detector`."""

from __future__ import annotations

import abc
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from ..inputs.scenes import random_boxes
from . import Detections, Sizes

_STRIDE = 32
_SMALL = {
    "num_labels": 5, "num_queries": 20, "d_model": 64, "decoder_layers": 2, "decoder_ffn_dim": 32,
    "encoder_ffn_dim": 32, "encoder_attention_heads": 2, "decoder_attention_heads": 2,
}  # fmt: skip
_SMALL_BACKBONE = {
    "embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4, "layer_type": "basic",
}  # fmt: skip


class Detr(abc.ABC):
    """A model with seeded random weights, its processor, and a padded batch with some objects.

    The full model is on ResNet-50 with 80 classes. A `small` one has few channels and queries.
    `settings` go into its config.
    """

    model: Any
    processor: Any
    threshold = 0.3

    def __init__(
        self, sizes: Sizes, small: bool = False, device: str = "cpu", **settings: Any
    ) -> None:
        torch.manual_seed(0)
        rng = np.random.default_rng(0)
        canvas = [-(-max(sides) // _STRIDE) * _STRIDE for sides in zip(*sizes, strict=True)]
        pixels = torch.zeros(len(sizes), 3, *canvas)
        mask = torch.zeros(len(sizes), *canvas, dtype=torch.int64)
        self.sizes, self.objects = list(sizes), []
        for image, (height, width) in enumerate(sizes):
            pixels[image, :, :height, :width] = torch.randn(3, height, width)
            mask[image, :height, :width] = 1
            corners = torch.from_numpy(random_boxes(rng, 6 - image % 3, (height, width)))
            first, last = (corners / torch.tensor([width, height] * 2)).split(2, 1)
            boxes = torch.cat([(first + last) / 2, last - first], 1)
            objects = {"boxes": boxes, "class_labels": torch.randint(0, 5, (len(boxes),))}
            self.objects.append({key: value.to(device) for key, value in objects.items()})
        self.inputs = {"pixel_values": pixels.to(device), "pixel_mask": mask.to(device)}
        self._build(small, {**(_SMALL if small else {"num_labels": 80}), **settings})
        self.model.to(device)
        self._scale_weights()

    def detect(self) -> Detections:
        if self.model.training:
            self.model.eval()
        with torch.no_grad():
            outputs = self.model(**self.inputs)
        post_process = self.processor.post_process_object_detection
        return list(post_process(outputs, self.threshold, self.sizes))

    def losses(self) -> Any:
        if not self.model.training:
            self.model.train()
        return self.model(**self.inputs, labels=self.objects)

    def train_step(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The losses and the gradients of their total. Each step draws the same noise."""
        torch.manual_seed(0)
        self.model.zero_grad()
        outputs = self.losses()
        outputs.loss.backward()
        parameters = self.model.named_parameters()
        gradients = {name: p.grad for name, p in parameters if p.grad is not None}
        return {"total": outputs.loss, **outputs.loss_dict}, gradients

    def _scale_weights(self) -> None:
        """As they are drawn, many weights are zeros, and all queries get about the same score."""

        def scale_once(layer: Any) -> None:
            def hook(_: Any, __: Any, output: Tensor) -> Tensor:
                handle.remove()
                factor = 1 / output.std()
                for parameter in layer.parameters(recurse=False):
                    parameter *= factor
                return output * factor

            handle = layer.register_forward_hook(hook)

        with torch.no_grad():
            for layer in self.model.modules():
                if isinstance(layer, torch.nn.Conv2d):
                    scale_once(layer)
                elif isinstance(layer, torch.nn.Linear):
                    layer.weight.normal_(std=0.7 * layer.in_features**-0.5)
                    if layer.out_features == self.model.config.num_labels:
                        layer.bias.fill_(-1.5)
        self.detect()

    @abc.abstractmethod
    def _build(self, small: bool, settings: dict[str, Any]) -> None: ...


class RtDetr(Detr):
    family = "RTDetr"
    """How the names of the config's class and of the model's start."""

    def _build(self, small: bool, settings: dict[str, Any]) -> None:
        if small:
            settings = {
                "backbone_config": self._small_backbone(),
                "encoder_in_channels": [8] * 3,
                "encoder_hidden_dim": 16,
                "decoder_in_channels": [16] * 3,
                "num_denoising": 12,
                **settings,
            }
        config = getattr(transformers, f"{self.family}Config")(**settings)
        self.model = getattr(transformers, f"{self.family}ForObjectDetection")(config)
        self.processor = transformers.RTDetrImageProcessor()

    def _small_backbone(self) -> Any:
        return transformers.RTDetrResNetConfig(**_SMALL_BACKBONE, out_indices=[2, 3, 4])


class DeformableDetr(Detr):
    def _build(self, small: bool, settings: dict[str, Any]) -> None:
        sizes = _SMALL_BACKBONE if small else {}
        settings = {
            "backbone_config": transformers.ResNetConfig(**sizes, out_indices=[2, 3, 4]),
            "encoder_layers": 1 if small else 6,
            "auxiliary_loss": True,
            **settings,
        }
        config = transformers.DeformableDetrConfig(**settings)
        self.model = transformers.DeformableDetrForObjectDetection(config)
        self.processor = transformers.DeformableDetrImageProcessor()
