"""Copies lists, tuples and dicts with other contents, and keeps their classes."""

from __future__ import annotations

import collections
import types
from collections.abc import Iterable
from typing import Any

_AS_ITEM = ...
"""In place of an attribute that is also the item of its name, as in an `EasyDict`."""


def _slots(cls: type) -> list[str]:
    """A `defaultdict` has its factory in one."""
    return [
        name
        for base in cls.__mro__
        if base is collections.defaultdict or "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]


def attributes_of(container: Any) -> dict[str, Any]:
    """What an instance of a subclass of list or dict holds besides its items."""
    cls = type(container)
    members = vars(container) if cls.__dictoffset__ else {}
    found = {name: value for name, value in members.items() if isinstance(name, str)}
    for name in _slots(cls):
        try:
            found[name] = object.__getattribute__(container, name)
        except AttributeError:
            continue
    items = dict.items(container) if found and isinstance(container, dict) else ()
    found.update((key, _AS_ITEM) for key, item in items if key in found and found[key] is item)
    return found


def with_attributes(container: Any, attributes: dict[str, Any]) -> Any:
    """The way back from `attributes_of`."""
    for name, value in attributes.items():
        if value is _AS_ITEM and isinstance(container, dict):
            value = dict.get(container, name, value)
        object.__setattr__(container, name, value)
    return container


def make_dict(cls: Any, keys: Iterable[Any], values: Iterable[Any]) -> Any:
    """It runs no code of a subclass, which has had its say on these items already."""
    items = zip(keys, values, strict=True)
    if cls in (dict, collections.OrderedDict):
        return cls(items)
    base: Any = collections.OrderedDict if issubclass(cls, collections.OrderedDict) else dict
    made = dict.__new__(cls)
    for key, value in items:
        base.__setitem__(made, key, value)
    return made


def make_sequence(cls: Any, items: Iterable[Any]) -> Any:
    """`make_dict` for a list, a tuple or a slice."""
    if cls in (list, tuple) or hasattr(cls, "n_fields") or is_size(cls):
        return cls(items)
    if cls is slice or hasattr(cls, "_make"):
        return cls(*items)
    if issubclass(cls, tuple):
        return tuple.__new__(cls, items)
    made = list.__new__(cls)
    list.extend(made, items)
    return made


def is_size(cls: type) -> bool:
    """Whether it is `torch.Size`, which holds only integers."""
    return cls.__name__ == "Size" and cls.__module__ == "torch"
