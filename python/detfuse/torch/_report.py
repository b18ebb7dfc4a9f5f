"""What `accelerate` tells of its work."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator

_MOST_ALIKE = 3
"""More modules than this with one text, such as a backbone's blocks, print as one row."""


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What `accelerate` did. The keys are modules' names, as `named_modules` gives them.

    When a module is left:
        It runs its library's code, and its parts are still fused, with a wait between them. If the
        cause arises after `accelerate`, that lasts for as long as the cause does.

        - Any module: a method or function that would no longer run has been replaced, in a
          subclass, on the object or in the library.
        - A whole detector: its transform, RPN or ROI heads have a hook or are of another kind, as
          with cascades, C4 and rotated boxes.
        - An RPN or a head: its box coder, matcher or sampler is of another class, a limit is not a
          count, or the box head's clip is not log(1000 / 16).
        - detectron2's detectors: they have `train_on_pred_boxes`, `vis_period` or given proposals,
          or they train keypoints.
        - `MultiScaleRoIAlign`: its scales are not consecutive powers of two, or its `map_levels`
          has another rule. It infers both at its first call, so an earlier report cannot know.
        - `ROIPooler`: its type is `ROIPool` or `ROIAlignRotated`, or its `level_poolers` differ or
          have hooks.
        - The modules of transformers and ultralytics: their source is not a version that detfuse
          knows, as transformers 5.17 and 5.27 are. Or they have discrete sampling,
          `learn_initial_query` or `use_focal_loss=False`, are OBB or YOLOE heads, or are set for
          export.
        - A norm: it is in training mode, or is a group norm. On the CPU it is also left where
          PyTorch's kernel is as fast.

    When a head is limited:
        On a GPU it takes exact sizes in place of padded ones, which costs a wait. The CPU always
        takes exact sizes.

        - It has a batch norm in training mode, whose statistics the padding would enter.
        - Its pooler or a layer has a hook, which would see the padding.
        - Its pooler or a layer is not PyTorch's or the library's own, and so may mix rows.
        - It has over 2,048 slots of 7 x 7 cells for each image, or 512 of 14 x 14, so that the
          padding would cost more than the wait.
        - Its targets are detectron2's `PolygonMasks`, which the host draws.
    """

    changed: dict[str, str]
    """What is now fused in each."""
    left: dict[str, str]
    """The reason, for each module that is of a kind with a replacement but was not changed."""
    limited: dict[str, str] = dataclasses.field(default_factory=dict)
    """The reason, for each part of a changed module that costs a wait or a CUDA graph."""

    def __setstate__(self, state: dict[str, dict[str, str]]) -> None:
        vars(self).update({"limited": {}, **state})  # The first release's pickles lack it.

    def __repr__(self) -> str:
        tables = {"changed": self.changed, "left": self.left, "limited": self.limited}
        rows = [(verb, *row) for verb, table in tables.items() for row in _rows(table)]
        if not rows:
            return "no module of this model has a fused replacement"
        width = max(len(name) for _, name, _ in rows)
        return "\n".join(f"{verb:7}  {name:{width}}  {text}" for verb, name, text in rows)


def _rows(table: dict[str, str]) -> Iterator[tuple[str, str]]:
    alike, printed = collections.Counter(table.values()), set()
    for name, text in table.items():
        if alike[text] <= _MOST_ALIKE:
            yield name or "(the model)", text
        elif text not in printed:
            printed.add(text)
            yield f"{name or '(the model)'} and {alike[text] - 1} more", text
