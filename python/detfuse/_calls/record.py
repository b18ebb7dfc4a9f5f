"""The string that PyTorch's saved graphs hold, as a fused function."""

from __future__ import annotations

import functools

from detfuse import _core

from .encoding import Parameter
from .loading import Loaded
from .nesting import Nesting


class Record:
    """A decoded record. `fused` takes each of `parameters` by keyword, and gives a tuple."""

    def __init__(self, text: str) -> None:
        saved = _core.Function.from_record(text)
        self.name, self.result_count = saved.name, saved.result_count
        self.parameters = [Parameter(*parameter) for parameter in saved.parameters]
        names = [parameter.name for parameter in self.parameters]
        self.fused = Loaded(saved, Nesting.flat(self.name, names, self.result_count))


decode = functools.lru_cache(maxsize=1024)(Record)
