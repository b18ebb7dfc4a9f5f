"""The ops in `torch.ops.detfuse`, whose signatures are in csrc/table/registered.h.

Each of `NAMED` is the function of its name in `detfuse.ops`, and has that function's names for
arguments. A call that fits none is recorded as `fused`.
"""

from __future__ import annotations

from typing import Any

from detfuse import _core

FUSED, FUSED_BACKWARD, *NAMED = _core.torch_schemas()

IMPLIED: dict[str, dict[str, Any]] = {
    "generate_proposals": {"return_rois_num": True},
    "postprocess_detections.list": {"counts": None},
    "dynamic_scatter": {"return_inverse": False},
    "dynamic_scatter.inverse": {"return_inverse": True},
}
"""The arguments of a function that an overload stands for, and so does not take."""
