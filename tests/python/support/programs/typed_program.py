"""A user's program, which test_typing.py checks with mypy --strict and then runs.

Each `type: ignore` marks a mistake that the checker must find, since an unused one is an error.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import assert_type

import detfuse as df


@df.fuse
def crops(image: df.Tensor, boxes: df.Tensor) -> df.Tensor:
    x = assert_type(image.permute(2, 0, 1)[None].float() / 255, df.Tensor)
    x = df.pad(df.interpolate(x, size=(8, 8), mode="bilinear"), (0, -x.shape[3] % 4))
    return df.ops.roi_align(x, boxes, 2, aligned=True)


@df.fuse(checks="deferred")
def best_class(logits: df.Tensor) -> tuple[df.Tensor, df.Tensor]:
    scores, labels = assert_type(logits.sigmoid(), df.Tensor).max(1)
    assert_type(df.cat([scores, 1 - scores]).sum(), df.Tensor)
    assert_type(scores.topk(logits.size(0)).indices, df.Tensor)
    return df.where(scores > 0.5, scores, 0), assert_type(labels, df.Tensor)


@df.fuse(padded=True)
def row_sums(x: df.Tensor) -> df.Tensor:
    return df.compute(x.shape[:1], lambda i: df.reduce(0, x.shape[1], lambda j: x[i, j]))


class Head:
    @df.fuse
    def scores(self, logits: df.Tensor) -> df.Tensor:
        return logits.softmax(1)


boxes = np.array([[0, 0, 4, 4], [0, 0, 4, 3]], np.float32)
scores = np.array([0.9, 0.8], np.float32)

# Results have their arguments' library, and not their element type: these are indices.
keep = assert_type(df.ops.nms(boxes, scores, 0.5), NDArray[Any])
assert boxes[keep].tolist() == [[0, 0, 4, 4]]
assert_type(df.exp(boxes), NDArray[Any])
assert_type(df.maximum(boxes, 1), NDArray[Any])
assert_type(df.stack([boxes, boxes]), NDArray[Any])
assert_type(df.sort(scores).values, NDArray[Any])
assert_type(df.ops.voxelize(boxes, (1, 1, 1), (0, 0, 0, 8, 8, 8), 2, 2).coors, NDArray[Any])
assert_type(df.ops.dynamic_voxelize([boxes], (1, 1, 1), (0, 0, 0, 8, 8, 8)), NDArray[Any])

assert_type(crops(np.zeros((6, 6, 3), np.uint8), [boxes]), NDArray[Any])
assert_type(best_class(boxes), tuple[NDArray[Any], ...])
assert_type(row_sums(boxes), df.Padded)
assert_type(Head().scores(boxes), NDArray[Any])
assert_type(row_sums.explain(boxes).kernels[0].source, str)

own: df.Array = df.asarray(boxes)
assert_type((own * 2).clamp(0, 5).amax(1), df.Array)
assert_type(df.exp(own).numpy(), NDArray[Any])
assert_type(own.shape, tuple[int, ...])
assert_type(df.__version__, str)

if TYPE_CHECKING:
    df.ops.nms(boxes, scores)  # type: ignore[call-arg]
    df.ops.nms(boxes, [0.9, 0.8], 0.5)  # type: ignore[arg-type]
    df.ops.roi_align(boxes, boxes, "7")  # type: ignore[arg-type]
    df.ops.roi_aling(boxes)  # type: ignore[attr-defined]
    df.fuse(checks="later")  # type: ignore[call-overload]
    df.roi_align(boxes)  # type: ignore[attr-defined]
    own.sigmoid_()  # type: ignore[attr-defined]
    own.softmax()  # type: ignore[call-arg]
