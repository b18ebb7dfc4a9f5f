"""The workloads as OpenCV runs them on the CPU, on NumPy arrays."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
import torch

from ..workloads import MEAN, STD
from ..workloads.sampling import CANVAS, GRAY, fitted


def preprocess(images: Any, size: tuple[int, int]) -> Any:
    """It resizes in uint8, as OpenCV's users do, and so is off by up to one grey level."""
    height, width = size
    result = np.empty((len(images), 3, height + -height % 32, width + -width % 32), np.float32)
    result[:, :, height:] = result[..., width:] = 0
    for image, planes in zip(images, result[:, :, :height, :width], strict=True):
        channels = cv2.split(cv2.resize(image, (width, height)))
        for channel, plane, mean, std in zip(channels, planes, MEAN, STD, strict=True):
            cv2.addWeighted(channel, 1 / std, channel, 0, -mean / std, plane, cv2.CV_32F)
    return result


def letterbox(images: list[Any]) -> Any:
    """Each image is resized straight into a canvas, which is converted while it is in the cache."""
    result = np.empty((len(images), 3, CANVAS, CANVAS), np.float32)
    for image, planes in zip(images, result, strict=True):
        size, window = fitted(image.shape, CANVAS)
        canvas = np.full((CANVAS, CANVAS, 3), GRAY, np.uint8)
        cv2.resize(image, size[::-1], canvas[window])
        for channel, plane in zip(cv2.split(canvas), planes, strict=True):
            cv2.addWeighted(channel, 1 / 255, channel, 0, 0, plane, cv2.CV_32F)
    return result


def yolo_letterbox(images: list[Any]) -> Any:
    """YOLO's steps: resize and pad each image, stack them as planes, and scale those in PyTorch."""
    padded = []
    for image in images:
        size, (rows, columns) = fitted(image.shape, CANVAS)
        resized = image if list(image.shape[:2]) == size else cv2.resize(image, size[::-1])
        margins = rows.start, CANVAS - rows.stop, columns.start, CANVAS - columns.stop
        padded.append(cv2.copyMakeBorder(resized, *margins, cv2.BORDER_CONSTANT, value=(GRAY,) * 3))
    planes = np.ascontiguousarray(np.stack(padded).transpose(0, 3, 1, 2))
    return torch.from_numpy(planes).float().div_(255)


def nms(boxes: Any, scores: Any) -> Any:
    rectangles: Any = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], dtype=np.float64)
    return np.asarray(cv2.dnn.NMSBoxes(rectangles, scores, 0, 0.5), np.int64)


def transpose(x: Any) -> Any:
    return cv2.transpose(x)


def column_sum(x: Any) -> Any:
    return cv2.reduce(x, 0, cv2.REDUCE_SUM)[0]
