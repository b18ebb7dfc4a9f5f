"""The writes that compiled code has made before it calls a fused function.

Dynamo holds them back until its graph ends. A recording reads the real objects, so it is wrong if
it has read what one of them changes.
"""

from __future__ import annotations

from typing import Any

import torch

from .recording import Recording


def refuse_stale(context: Any, recording: Recording) -> None:
    """`context` is that of `comptime`."""
    if recording.watch is None:
        return
    if torch.__version__ < "2.6":
        raise TypeError("this PyTorch does not show what the compiled code has changed")
    reads, holders = recording.watch.reads, recording.watch.effects.holders
    output = context._i_will_not_complain_if_bc_breaks_InstructionTranslator().output
    pending = output.side_effects
    for identity, variable in pending.id_to_variable.items():
        if identity in holders and pending.is_modified(variable):
            raise TypeError("it reads a container or a closure that the compiled code changes")
    identities = {id(variable): identity for identity, variable in pending.id_to_variable.items()}
    for variable, names in pending.store_attr_mutations.items():
        is_global = type(variable).__name__ == "NewGlobalVariable"
        owner = getattr(variable, "value", None)
        members = output.global_scope if is_global else getattr(owner, "__dict__", None)
        for name in names:
            if reads.may_have_read(identities.get(id(variable), id(owner)), members, name):
                raise TypeError(f"it reads {name}, which the compiled code sets before the call")
    if recording.guard.tests_contents and any(map(_is_written, context.graph().nodes)):
        raise TypeError("its Python code reads an array that the compiled code may have written")


def _is_written(node: Any) -> bool:
    example = node.meta.get("example_value")
    return node.op == "placeholder" and isinstance(example, torch.Tensor) and example._version > 0
