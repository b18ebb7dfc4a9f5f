"""The workloads as ONNX Runtime runs them on the CPU, on NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx.parser
import onnxruntime

from ..workloads import MEAN, STD, STRIDES


def _session(graph: str, threads: int) -> Callable[..., list[Any]]:
    """A graph in ONNX's text syntax, as a function of its inputs."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> graph {graph}')
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads spin between the nodes of a run, but not after the last.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    names = [item.name for item in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def pooler(threads: int) -> Callable[..., Any]:
    sessions = [
        _session(
            f"""(float[N, C, H, W] x, float[K, 4] boxes, int64[K] images)
            => (float[K, C, 7, 7] y) {{
              y = RoiAlign<output_height = 7, output_width = 7, spatial_scale = {1 / stride}>
                  (x, boxes, images)
            }}""",
            threads,
        )
        for stride in STRIDES
    ]

    def run(features: list[Any], boxes_of_images: list[Any]) -> Any:
        boxes = np.concatenate(boxes_of_images)
        images = np.repeat(np.arange(len(boxes_of_images)), list(map(len, boxes_of_images)))
        side = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))
        levels = np.floor(4 + np.log2(side / STRIDES[0] / 224 + 1e-8)).clip(0, len(STRIDES) - 1)
        result = np.empty((len(boxes), features[0].shape[1], 7, 7), np.float32)
        for level, (session, feature) in enumerate(zip(sessions, features, strict=True)):
            rows = np.flatnonzero(levels == level)
            (result[rows],) = session(feature, boxes[rows], images[rows])
        return result

    return run


def preprocess(threads: int) -> Callable[..., Any]:
    """It normalises after the resize, where there are fewer pixels, and in planes."""
    session = _session(
        f"""(uint8[N, H, W, 3] images, int64[2] size, int64[8] pads) => (float[N, 3, A, B] y)
        <float[3, 1, 1] mean = {{{str(MEAN)[1:-1]}}}, float[3, 1, 1] std = {{{str(STD)[1:-1]}}}> {{
          planes = Transpose<perm = [0, 3, 1, 2]>(images)
          floats = Cast<to = 1>(planes)
          resized = Resize<mode = "linear", axes = [2, 3]>(floats, , , size)
          centred = Sub(resized, mean)
          scaled = Div(centred, std)
          y = Pad(scaled, pads)
        }}""",
        threads,
    )
    return lambda images, size: session(
        images, np.array(size), np.array([0] * 6 + [-side % 32 for side in size])
    )


def nms(threads: int) -> Callable[..., Any]:
    session = _session(
        """(float[1, K, 4] boxes, float[1, 1, K] scores, int64[1] most) => (int64[M, 3] kept)
        <float[1] threshold = {0.5}> {
          kept = NonMaxSuppression(boxes, scores, most, threshold)
        }""",
        threads,
    )

    def run(boxes: Any, scores: Any) -> Any:
        (kept,) = session(boxes[None], scores[None, None], np.array([len(boxes)]))
        return kept[:, 2]

    return run


def assign(threads: int) -> Callable[..., Any]:
    """One matrix for each coordinate, since it broadcasts slowly over a last axis of 2."""
    return _session(
        """(float[A, 4] anchors, float[B, 4] boxes) => (float[A] best, int64[A] index)
        <int64[1] axis = {1}> {
          ax1, ay1, ax2, ay2 = Split<axis = 1, num_outputs = 4>(anchors)
          fields = Transpose(boxes)
          bx1, by1, bx2, by2 = Split<axis = 0, num_outputs = 4>(fields)
          x1 = Max(ax1, bx1)  y1 = Max(ay1, by1)  x2 = Min(ax2, bx2)  y2 = Min(ay2, by2)
          dx = Sub(x2, x1)  dy = Sub(y2, y1)  w = Relu(dx)  h = Relu(dy)  overlap = Mul(w, h)
          aw = Sub(ax2, ax1)  ah = Sub(ay2, ay1)  area_a = Mul(aw, ah)
          bw = Sub(bx2, bx1)  bh = Sub(by2, by1)  area_b = Mul(bw, bh)
          both = Add(area_a, area_b)  either = Sub(both, overlap)  iou = Div(overlap, either)
          best = ReduceMax<keepdims = 0>(iou, axis)
          index = ArgMax<axis = 1, keepdims = 0>(iou)
        }""",
        threads,
    )


def softmax(threads: int) -> Callable[..., Any]:
    return _session("(float[R, C] x) => (float[R, C] y) { y = Softmax(x) }", threads)


def layer_norm(threads: int) -> Callable[..., Any]:
    return _session(
        """(float[R, C] x, float[C] weight, float[C] bias) => (float[R, C] y) {
          y = LayerNormalization(x, weight, bias)
        }""",
        threads,
    )


def transpose(threads: int) -> Callable[..., Any]:
    return _session("(float[R, C] x) => (float[C, R] y) { y = Transpose(x) }", threads)


def column_sum(threads: int) -> Callable[..., Any]:
    return _session(
        """(float[R, C] x) => (float[C] y) <int64[1] axis = {0}> {
          y = ReduceSum<keepdims = 0>(x, axis)
        }""",
        threads,
    )
