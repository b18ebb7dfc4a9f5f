"""The benchmark workloads: seeded NumPy inputs, and the detfuse function that each one times."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import detfuse as df

from ..inputs.scenes import IMAGE_SIZE, distinct_scores, random_boxes, smooth_noise
from ..inputs.sweeps import Sweep, shifted_copies, synthetic_sweep
from . import rotated, sampling
from .own_roi_align import pyramid_roi_align

STRIDES = (4, 8, 16, 32)
MEAN = (123.675, 116.28, 103.53)
STD = (58.395, 57.12, 57.375)
PROPOSAL_OPTIONS: dict[str, Any] = {
    "pre_nms_top_n": 6000,
    "post_nms_top_n": 1000,
    "nms_thresh": 0.7,
}
VOXEL_SIZE, CLOUD_RANGE, CANVAS = (
    (0.25, 0.25, 8.0),
    (-50.0, -50.0, -5.0, 50.0, 50.0, 3.0),
    (400, 400),
)
VOXEL_LIMITS = (64, 40_000)
"""The most points in a voxel, and the most voxels."""


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    function: df.Fused
    inputs: Callable[..., tuple[Any, ...]]
    """Makes the arguments. Its keywords change their sizes."""
    scaled_by: tuple[str, ...]
    """The keywords with whose product the work grows."""
    maps: tuple[int, ...] = ()
    """The arguments that are NCHW feature maps, which may as well be channels-last."""
    halves: tuple[int, ...] = ()
    """The arguments that may be float16. Coordinates would overflow, and scores would tie."""
    gpu_sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    """The keywords for timing on a GPU, where a streaming workload must exceed the L2 cache."""
    takes_sweep: bool = False
    """Whether `inputs` has the keyword `sweep`, for a real one in place of the synthetic one."""
    forward: df.Fused | None = None
    """If `function` is a backward pass, its forward pass. Both are timed, through autograd."""
    profiled_sizes: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The keywords for the driver double's counts, where it would take minutes at full size."""

    def inputs_with(self, sweep: Sweep | None, **sizes: int) -> tuple[Any, ...]:
        return self.inputs(sweep=sweep, **sizes) if self.takes_sweep else self.inputs(**sizes)

    def with_channels_last(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(
            map_arrays(_channels_last, argument) if number in self.maps else argument
            for number, argument in enumerate(arguments)
        )


def _channels_last(array: Any) -> Any:
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def map_arrays(function: Callable[[Any], Any], arguments: Any) -> Any:
    """`arguments` with `function` applied to each NumPy array in it."""
    if isinstance(arguments, list | tuple):
        return type(arguments)(map_arrays(function, item) for item in arguments)
    return function(arguments) if isinstance(arguments, np.ndarray) else arguments


def pooler(features: list[Any], boxes: list[Any]) -> Any:
    scales = [1 / stride for stride in STRIDES]
    return df.ops.multiscale_roi_align(features, boxes, 7, scales, aligned=True)


def pooler_inputs(
    boxes: int = 1000,
    channels: int = 256,
    images: int = 1,
    image_size: tuple[int, int] = IMAGE_SIZE,
) -> tuple[Any, ...]:
    rng = np.random.default_rng(0)
    height, width = image_size
    features = [
        rng.standard_normal((images, channels, height // stride, width // stride), np.float32)
        for stride in STRIDES
    ]
    return features, [random_boxes(rng, boxes // images, image_size) for _ in range(images)]


def own_pooler(features: list[Any], boxes: list[Any]) -> Any:
    rois = df.cat([df.pad(item, (1, 0), value=image) for image, item in enumerate(boxes)])
    return pyramid_roi_align(features, rois, 7, 1 / STRIDES[0]).to(features[0].dtype)


def _training(name: str, forward: Callable[..., Any]) -> Workload:
    def backward(features: list[Any], boxes: list[Any], gradient: Any) -> Any:
        return df.grad(forward(levels := list(features), boxes), levels, gradient)

    backward.__name__ = name
    # A quarter of the work, with boxes as dense as at full size.
    profiled = {"boxes": 256, "image_size": (400, 608)}
    return Workload(
        name,
        df.fuse(backward),
        training_inputs,
        ("boxes",),
        maps=(0,),
        halves=(0, 2),
        forward=df.fuse(forward),
        profiled_sizes=profiled,
    )


def training_inputs(boxes: int = 1024, channels: int = 256, **sizes: Any) -> tuple[Any, ...]:
    """The pooler's, for two images, and a gradient for its result."""
    gradient = np.random.default_rng(1).standard_normal((boxes, channels, 7, 7), np.float32)
    return *pooler_inputs(boxes, channels, images=2, **sizes), gradient


def preprocess(images: Any, size: tuple[int, int]) -> Any:
    x = (images.float() - df.tensor(MEAN)) / df.tensor(STD)
    x = df.interpolate(x.permute(0, 3, 1, 2), size=size, mode="bilinear")
    return df.pad(x, (0, -size[1] % 32, 0, -size[0] % 32))


def preprocess_inputs(batch: int = 1, height: int = 900, width: int = 1600) -> tuple[Any, ...]:
    """A synthetic frame of a driving camera's size: gradients, with a little noise."""
    rng = np.random.default_rng(0)
    y, x, channel = np.ogrid[:height, :width, :3]
    scene = 128 + 60 * np.sin(x / 37 + channel) + 50 * np.cos(y / 23 - channel)
    images = scene.astype(np.uint8) + rng.integers(0, 8, (batch, height, width, 3), np.uint8)
    return images, (height * 5 // 6, width * 5 // 6)


def anchors_of(stride: int, height: int, width: int) -> NDArray[np.float32]:
    """[height, width, 3, 4]: three aspects at each cell of a map, of eight strides a side."""
    stretch = np.sqrt([0.5, 1, 2])
    centre = stride * np.indices((height, width))[::-1].transpose(1, 2, 0)[:, :, None]
    half = 4 * stride * np.stack([stretch, 1 / stretch], -1)
    return np.concatenate([centre - half, centre + half], -1).astype(np.float32, order="C")


def proposals(scores: Any, deltas: Any, sizes: Any, anchors: Any, variances: Any) -> Any:
    return df.ops.generate_proposals(scores, deltas, sizes, anchors, variances, **PROPOSAL_OPTIONS)


def proposals_inputs(batch: int = 1, height: int = 200, width: int = 304) -> tuple[Any, ...]:
    """An RPN's finest level. Scores are smooth, so the best anchors overlap one another."""
    rng = np.random.default_rng(0)
    scores = distinct_scores(smooth_noise(rng, (batch, 3, height, width), 4))
    deltas = rng.normal(0, 0.1, (batch, 12, height, width)).astype(np.float32)
    sizes = np.full((batch, 2), (STRIDES[0] * height, STRIDES[0] * width), np.float32)
    anchors = anchors_of(STRIDES[0], height, width)
    return scores, deltas, sizes, anchors, np.ones_like(anchors)


def nms(boxes: Any, scores: Any) -> Any:
    return df.ops.nms(boxes, scores, 0.5)


def nms_inputs(boxes: int = 10_000, objects: int = 200) -> tuple[Any, ...]:
    """Each box is an object's, with its corners moved by about a tenth of its sides."""
    rng = np.random.default_rng(0)
    exact = random_boxes(rng, objects)[rng.integers(0, objects, boxes)]
    sides = np.tile(exact[:, 2:] - exact[:, :2], 2)
    jittered = exact + sides * rng.normal(0, 0.08, exact.shape)
    return jittered.astype(np.float32), distinct_scores(rng.random(boxes))


def batched_nms(boxes: Any, scores: Any, classes: Any) -> Any:
    return df.ops.batched_nms(boxes, scores, classes, 0.5)


def batched_nms_inputs(boxes: int = 30_000, classes: int = 80) -> tuple[Any, ...]:
    """The boxes are spread over the image and the classes, so most are kept."""
    rng = np.random.default_rng(0)
    scores = distinct_scores(rng.random(boxes))
    return random_boxes(rng, boxes), scores, rng.integers(0, classes, boxes)


def pillars(points: Any, features: Any) -> Any:
    coors = df.ops.dynamic_voxelize(points, VOXEL_SIZE, CLOUD_RANGE)
    maxima, cells = df.ops.dynamic_scatter(features, coors, "max")
    return df.ops.pillar_scatter(maxima, cells, CANVAS)


def pillars_inputs(
    copies: int = 10, channels: int = 64, sweep: Sweep | None = None
) -> tuple[Any, ...]:
    (points,) = voxelize_inputs(copies, sweep)
    return points, np.random.default_rng(0).standard_normal((len(points), channels), np.float32)


def voxelize(points: Any) -> Any:
    return df.ops.voxelize(points, VOXEL_SIZE, CLOUD_RANGE, *VOXEL_LIMITS)


def voxelize_inputs(copies: int = 10, sweep: Sweep | None = None) -> tuple[Any, ...]:
    return (shifted_copies(synthetic_sweep() if sweep is None else sweep, copies),)


def paste_masks(masks: Any, boxes: Any, image_size: tuple[int, int]) -> Any:
    return df.ops.paste_masks(masks, boxes, image_size)


def paste_masks_inputs(
    masks: int = 100, image_size: tuple[int, int] = IMAGE_SIZE
) -> tuple[Any, ...]:
    """Probabilities that are high in a ragged blob, as a mask head's are."""
    rng = np.random.default_rng(0)
    radius = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, 28)] * 2))
    logits = 8 * (0.8 - radius) + 1.5 * smooth_noise(rng, (masks, 28, 28), 2)
    probabilities = (1 / (1 + np.exp(-logits))).astype(np.float32)
    return probabilities, random_boxes(rng, masks, image_size), image_size


# The rest are tensor code, which PyTorch runs as it stands: `xp` is detfuse or torch.


def assign(xp: Any, anchors: Any, boxes: Any) -> tuple[Any, Any]:
    """Each anchor's best IoU, and the box that gives it."""
    a, b = anchors[:, None, :], boxes[None, :, :]
    sides = (xp.minimum(a[..., 2:], b[..., 2:]) - xp.maximum(a[..., :2], b[..., :2])).clamp(min=0)
    overlap = sides[..., 0] * sides[..., 1]
    area_a = (a[..., 2] - a[..., 0]) * (a[..., 3] - a[..., 1])
    area_b = (b[..., 2] - b[..., 0]) * (b[..., 3] - b[..., 1])
    best, index = (overlap / (area_a + area_b - overlap)).max(1)
    return best, index


def lane_gather(xp: Any, features: Any, columns: Any) -> Any:
    """out[b, a, c, h] is features[b, c, h, columns[a, h]], or 0 where the anchor leaves the map."""
    height, width = features.shape[2:]
    rows = xp.arange(height, device=features.device)
    taken = features[:, :, rows, columns.clamp(0, width - 1)]
    inside = (columns >= 0) & (columns < width)
    return xp.where(inside, taken, 0).permute(0, 2, 1, 3).contiguous()


def assign_inputs(boxes: int = 50, image_size: tuple[int, int] = IMAGE_SIZE) -> tuple[Any, ...]:
    """A five-level pyramid's anchors, of three aspects: 242,991 of them at the default size."""
    height, width = image_size
    levels = [anchors_of(s, -(-height // s), -(-width // s)) for s in (*STRIDES, 64)]
    anchors = np.concatenate([level.reshape(-1, 4) for level in levels])
    return anchors, random_boxes(np.random.default_rng(0), boxes, image_size)


def lane_gather_inputs(batch: int = 8, anchors: int = 1000) -> tuple[Any, ...]:
    """Anchors are straight lines from the bottom row, and many leave the map by a side."""
    rng = np.random.default_rng(0)
    start, slope = rng.uniform(0, 20, (anchors, 1)), rng.uniform(-2, 2, (anchors, 1))
    columns = np.rint(start + slope * np.arange(11, -1, -1)).astype(np.int64)
    return rng.standard_normal((batch, 64, 12, 20), np.float32), columns


def softmax(xp: Any, x: Any) -> Any:
    return xp.softmax(x, -1)


def layer_norm(xp: Any, x: Any, weight: Any, bias: Any) -> Any:
    centred = x - x.mean(-1, keepdim=True)
    variance = (centred * centred).mean(-1, keepdim=True)
    return centred * xp.rsqrt(variance + 1e-5) * weight + bias


def transpose(xp: Any, x: Any) -> Any:
    return x.transpose(0, 1).contiguous()


def column_sum(xp: Any, x: Any) -> Any:
    return x.sum(0)


def matrix_inputs(rows: int = 4000, columns: int = 1000) -> tuple[Any, ...]:
    return (np.random.default_rng(0).standard_normal((rows, columns), np.float32),)


def layer_norm_inputs(rows: int = 4000, columns: int = 1000) -> tuple[Any, ...]:
    weight, bias = np.random.default_rng(1).standard_normal((2, columns), np.float32)
    return *matrix_inputs(rows, columns), weight, bias


def _fuse_tensor_code(function: Callable[..., Any]) -> df.Fused:
    bound = functools.partial(function, df)
    bound.__name__ = function.__name__  # type: ignore[attr-defined]
    return df.fuse(bound)


def _on_a_matrix(
    function: Callable[..., Any], inputs: Callable[..., Any] = matrix_inputs, arguments: int = 1
) -> Workload:
    return Workload(
        function.__name__,
        _fuse_tensor_code(function),
        inputs,
        ("rows",),
        halves=tuple(range(arguments)),
        gpu_sizes={"rows": 64_000},
    )


def _on_a_map(function: Callable[..., Any], inputs: Callable[..., Any]) -> Workload:
    """It pools boxes from the feature maps that are its first argument."""
    fused = df.fuse(function)
    return Workload(function.__name__, fused, inputs, ("boxes",), maps=(0,), halves=(0,))


_AREA = ("height", "width")
WORKLOADS = {
    workload.name: workload
    for workload in (
        _on_a_map(pooler, pooler_inputs),
        _on_a_map(own_pooler, pooler_inputs),
        _training("pooler_train", pooler),
        _training("own_train", own_pooler),
        Workload(
            "preprocess", df.fuse(preprocess), preprocess_inputs, _AREA, gpu_sizes={"batch": 16}
        ),
        Workload("proposals", df.fuse(proposals), proposals_inputs, _AREA, maps=(0, 1)),
        Workload("nms", df.fuse(nms), nms_inputs, ("boxes",)),
        Workload(
            "batched_nms",
            df.fuse(batched_nms),
            batched_nms_inputs,
            ("boxes",),
            profiled_sizes={"boxes": 5000},
        ),
        Workload(
            "pillars", df.fuse(pillars), pillars_inputs, ("copies",), halves=(1,), takes_sweep=True
        ),
        Workload("voxelize", df.fuse(voxelize), voxelize_inputs, ("copies",), takes_sweep=True),
        Workload("paste_masks", df.fuse(paste_masks), paste_masks_inputs, ("masks",), halves=(0,)),
        Workload("assign", _fuse_tensor_code(assign), assign_inputs, ("boxes",)),
        Workload(
            "lane_gather",
            _fuse_tensor_code(lane_gather),
            lane_gather_inputs,
            ("anchors",),
            maps=(0,),
            halves=(0,),
            gpu_sizes={"batch": 64},
        ),
        _on_a_map(rotated.rotated_align, rotated.rotated_align_inputs),
        Workload(
            "rotated_iou", df.fuse(rotated.rotated_iou), rotated.rotated_iou_inputs, ("boxes",)
        ),
        Workload(
            "rotated_nms", df.fuse(rotated.rotated_nms), rotated.rotated_nms_inputs, ("boxes",)
        ),
        Workload("giou", df.fuse(rotated.giou), rotated.table_inputs, ("boxes",)),
        Workload("diou", df.fuse(rotated.diou), rotated.table_inputs, ("boxes",)),
        Workload(
            "ciou_train",
            df.fuse(rotated.ciou_train),
            rotated.ciou_train_inputs,
            ("boxes",),
            forward=df.fuse(rotated.ciou_loss),
        ),
        _on_a_map(sampling.roi_pool, sampling.roi_pool_inputs),
        _on_a_map(sampling.ps_roi_align, sampling.ps_roi_align_inputs),
        Workload(
            "deformable_attention",
            df.fuse(sampling.deformable_attention),
            sampling.deformable_attention_inputs,
            ("queries",),
            halves=(0,),
        ),
        Workload(
            "letterbox",
            df.fuse(sampling.letterbox),
            sampling.letterbox_inputs,
            ("batch",),
            gpu_sizes={"batch": 32},
        ),
        _on_a_matrix(softmax),
        _on_a_matrix(layer_norm, layer_norm_inputs, arguments=3),
        _on_a_matrix(transpose),
        _on_a_matrix(column_sum),
    )
}
