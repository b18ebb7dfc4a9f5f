"""What `accelerate` tells of its work."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator

_MOST_ALIKE = 3
"""More modules than this with one text, such as a backbone's blocks, print as one row."""


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What `accelerate` did. The keys are modules' names, as `named_modules` gives them."""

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
