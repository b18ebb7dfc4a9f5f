"""The names that a piece of Python code can read and write, from its bytecode."""

from __future__ import annotations

import dis
import functools
import itertools
import re
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_GLOBALS = {"LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"}
_BY_TEXT = {"getattr", "hasattr", "setattr", "delattr"}
_ALL_AT_ONCE = {"vars", "dir", "__dict__", "attrgetter", "methodcaller", "__match_args__"}
_HANDLERS = {"PUSH_EXC_INFO", "SETUP_FINALLY", "SETUP_WITH"}
_RETURNS = ("RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE", "RESUME")

SUBSCRIPT = "[]"
"""Stands in `Names.stores` for an assignment to any item."""


class Names(NamedTuple):
    attributes: frozenset[str]
    optional: frozenset[str]
    """Those of `attributes` that an object may well lack: they are tested for, or assigned."""
    qualified: frozenset[str]
    """Those of `attributes` that may be a module's, since they come straight after a variable."""
    any_attribute: bool
    """Whether it can also reach attributes whose names it computes."""
    globals: frozenset[str]
    imports: frozenset[str]
    stores: dict[str, int]
    """The first line that assigns to each attribute or variable."""
    literals: tuple[Any, ...]
    catches: bool
    """Whether it has a `try` or a `with`."""
    tests_identity: bool
    """Whether it can ask if two objects are one, other than of a constant such as None."""


def names_in(code: types.CodeType) -> Names:
    # Source that is compiled twice gives equal code, but `literals` are told apart by their ids.
    return _names_in(code, id(code))


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType, _identity: int) -> Names:
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    starts = dict(dis.findlinestarts(code))
    attributes, optional, globals_, imports = set(), set(), set(), set()
    stores: dict[str, int] = {}
    any_attribute, line = False, code.co_firstlineno
    for position, instruction in enumerate(instructions):
        op, name = instruction.opname, instruction.argval
        line = starts.get(instruction.offset) or line
        if op in _ATTRIBUTES:
            attributes.add(name)
        elif op in ("STORE_ATTR", "DELETE_ATTR"):
            optional.add(name)
        elif op in _GLOBALS:
            globals_.add(name)
        elif op == "IMPORT_NAME":
            imports.add(name)
        if op in ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF", "STORE_SUBSCR"):
            stores.setdefault(name or SUBSCRIPT, line)
        if op == "LOAD_GLOBAL" and name in _BY_TEXT:
            text = _second_argument(instructions, position)
            any_attribute |= text is None
            optional.update([text] if text else [])
    if "format" in attributes or "format_map" in attributes:
        texts = [x for x in _flattened(code.co_consts) if isinstance(x, str) and "{" in x]
        attributes.update(re.findall(r"\.(\w+)", " ".join(texts)))
    any_attribute |= not _ALL_AT_ONCE.isdisjoint(attributes | globals_)
    any_attribute |= any(instruction.opname == "MATCH_CLASS" for instruction in instructions)
    return Names(
        frozenset(attributes | optional),
        frozenset(optional),
        frozenset(attributes if imports else _qualified(instructions)),
        any_attribute,
        frozenset(globals_),
        frozenset(imports),
        stores,
        tuple(_flattened(code.co_consts)),
        any(instruction.opname in _HANDLERS for instruction in instructions),
        "id" in globals_
        or not {"is_", "is_not"}.isdisjoint(attributes | globals_)
        or any(
            second.opname == "IS_OP" and first.opname != "LOAD_CONST"
            for first, second in itertools.pairwise(instructions)
        ),
    )


def _qualified(instructions: Sequence[dis.Instruction]) -> Iterator[str]:
    in_chain = False
    for instruction in instructions:
        if in_chain and instruction.opname in _ATTRIBUTES:
            yield instruction.argval
        else:
            in_chain = instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME")


def _second_argument(instructions: Sequence[dis.Instruction], callee: int) -> str | None:
    """The text in a call of the form `getattr(a.b, "text")`; None for any other form."""
    rest = (i for i in instructions[callee + 1 : callee + 16] if i.opname != "PUSH_NULL")
    first = next(rest, None)
    after = list(itertools.dropwhile(lambda i: i.opname == "LOAD_ATTR", rest))
    if first is None or not first.opname.startswith("LOAD_") or isinstance(first.argval, tuple):
        return None
    ends = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")
    call = next((i.opname for i in after if not i.opname.startswith(ends)), "")
    is_text = call in ("PRECALL", "CALL", "CALL_FUNCTION") and after[0].opname == "LOAD_CONST"
    # A method of the text, as in "conv{}".format(i), would come straight after it.
    return after[0].argval if is_text and after[1].opname != "LOAD_ATTR" else None


def is_unwinding(frame: types.FrameType) -> bool:
    """Whether a frame that is being left is left by an exception."""
    return not dis.opname[frame.f_code.co_code[frame.f_lasti]].endswith(_RETURNS)


def is_calling_constructor(frame: types.FrameType) -> bool:
    """Whether a frame may be in a call of `torch.Tensor` or the like, which no hook sees."""
    op = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    return "CALL" in op and any(name.endswith("Tensor") for name in frame.f_code.co_names)


def is_asserting(frame: types.FrameType) -> bool:
    """Whether the truth that a frame is now asking for is just that of an `assert` statement."""
    rest = (i for i in dis.get_instructions(frame.f_code) if i.offset >= frame.f_lasti)
    steps = [i for i in itertools.islice(rest, 5) if i.opname not in ("TO_BOOL", "NOT_TAKEN")]
    if len(steps) < 2 or not (
        steps[0].opname.startswith("POP_JUMP") and steps[0].opname.endswith("IF_TRUE")
    ):
        return False
    return steps[1].opname == "LOAD_ASSERTION_ERROR" or steps[1].argrepr == "AssertionError"


def _flattened(constants: tuple[Any, ...]) -> Iterator[Any]:
    for constant in constants:
        yield from _flattened(constant) if isinstance(constant, tuple) else [constant]
