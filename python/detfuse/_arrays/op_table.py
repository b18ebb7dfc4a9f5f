"""The ops by name, for code that the ops themselves import, such as the methods of `Tensor`.

`detfuse._api` fills the table, and op_table.pyi gives a type checker the same names.
"""

import types
from collections.abc import Mapping
from typing import Any

OPS = types.SimpleNamespace()


def fill(names: Mapping[str, Any]) -> None:
    vars(OPS).update((name, op) for name, op in names.items() if not name.startswith("_"))
