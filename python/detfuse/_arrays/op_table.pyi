from collections.abc import Mapping
from typing import Any

from detfuse import _api

OPS = _api

def fill(names: Mapping[str, Any]) -> None: ...
