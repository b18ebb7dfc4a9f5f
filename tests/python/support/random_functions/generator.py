"""Makes the program of a seed. Each new line is tried in eager mode, so most programs are legal."""

import random
import re
import textwrap

import numpy as np

from . import vocabulary
from .blanks import Blanks
from .program import Program
from .props import LAYOUTS

_KINDS = {
    vocabulary.VIEWS: 10, vocabulary.WRITES: 10, vocabulary.VALUES: 4, vocabulary.CAPTURED: 3,
    vocabulary.LIBRARY_CALLS: 2, vocabulary.EFFECTS: 1,
}  # fmt: skip
_MODES = ["enable_grad"] * 6 + ["no_grad", "inference_mode"]
_SIZES = [0, 1, 1, *[2, 3, 4, 5] * 4]
_CALLS = 4
_MAX_ATTEMPTS = 40


def generate(seed, plain=False):
    """With `plain`, arguments are contiguous tensors and gradients are off."""
    return _Generator(seed, plain).program()


class _Generator:
    def __init__(self, seed, plain):
        self._random, self._plain = random.Random(seed), plain
        self._for_numpy = not plain and self._random.random() < 0.15
        self._variables = 0
        # Each function favours a few kinds of line, so that those meet more often.
        self._weights = [x * self._random.choice([0.2, 1, 1, 4]) for x in _KINDS.values()]

    def program(self):
        calls, statements = self._calls(), []
        scopes = _scopes(statements, calls)
        length = self._random.randint(3, 11)
        for _ in range(_MAX_ATTEMPTS):
            if len(statements) == length:
                break
            line = self._statement(scopes, is_first=not statements)
            found = _scopes([*statements, line], calls)
            # Now and then, a line stays that is illegal in one of the calls.
            if len(found) >= len(scopes) - (len(scopes) > 1 and self._random.random() < 0.02):
                statements.append(line)
                scopes = found
        if self._plain:  # Other arrays act as tensors only in code that names PyTorch.
            statements.insert(0, "assert isinstance(x, torch.Tensor)")
        return Program(tuple(statements), self._results(scopes), self._changed(calls, statements))

    def _calls(self):
        rank = self._random.choice([1, 2, 2, 2, 3, 3, 4])
        dropped = self._random.choice([0, 0, 0, 1])
        calls, parts = [], {}
        for _ in range(_CALLS):
            fresh = {
                "shape": tuple(self._random.choices(_SIZES, k=rank)),
                "layouts": self._random.choices(LAYOUTS, [4, 2, 1, 1, 1], k=2),
                "grads": self._random.choices([False, True], k=2),
                "mode": self._random.choice(_MODES),
                "n": self._random.randint(0, 3),
            }
            if self._plain:
                fresh |= {"layouts": [LAYOUTS[0]] * 2, "grads": [False] * 2, "mode": "no_grad"}
            # What stays the same lets a trace be used again, which is when a guard matters.
            parts = fresh | {key: x for key, x in parts.items() if self._random.random() < 0.6}
            shapes = parts["shape"], parts["shape"][dropped:]
            x, y = map(self._argument, shapes, parts["layouts"], parts["grads"])
            both = f"*[{x}] * 2" if self._random.random() < 0.05 else f"{x}, {y}"
            calls.append(f"yield torch.{parts['mode']}, {both}, {parts['n']}")
        return calls

    def _argument(self, shape, layout, grad):
        start = f"({shape}, {self._random.randrange(100)}, {layout!r}"
        return f"array{start})" if self._for_numpy else f"tensor{start}, grad={grad})"

    def _blanks(self, scopes):
        blanks = Blanks(self._random, scopes, self._for_numpy)
        self._variables += 1
        blanks.update(v=f"v{self._variables}", u=f"u{self._variables}")
        return blanks

    def _line(self, scopes):
        (kind,) = self._random.choices(list(_KINDS), self._weights)
        has_lines = vocabulary.lines_of(kind, self._for_numpy)
        return self._blanks(scopes).line(kind if has_lines else vocabulary.VALUES)

    def _statement(self, scopes, is_first):
        if is_first:
            kind = self._random.choice([vocabulary.VALUES, vocabulary.CAPTURED, "*{v} = x + y"])
            return self._blanks(scopes).line(kind)
        if self._random.random() < 0.8:
            return self._line(scopes)
        head = self._blanks(scopes).line(vocabulary.BLOCKS)
        line = self._statement(scopes, is_first=False)
        block = f"{head}\n{textwrap.indent(line, '    ')}"
        if not head.startswith("with") and (names := re.match(r"([\w, ]+) = ", line)):
            # The names must be bound where the block does not run, too.
            block = f"{names[1].replace(',', ' =')} = {self._blanks(scopes)['a']}\n{block}"
        return block

    def _results(self, scopes):
        """The last variable, others that are likely to share its memory, and perhaps a size."""
        *others, last = (x for x in scopes[0] if all(x in scope for scope in scopes))
        weights = [0.05 if x in "xy" else 1 for x in others]
        results = [*dict.fromkeys(self._random.choices(others, weights, k=2)), last]
        if self._random.random() < 0.15:
            results.append(self._blanks(scopes)["size"])
        return tuple(results)

    def _changed(self, calls, statements):
        """Puts changes of what the function reads between the calls."""
        read = [x for x in vocabulary.CHANGES if re.search(rf"\b{x}\b", "\n".join(statements))]
        lines = calls[:1]
        for call in calls[1:]:
            changes = [vocabulary.CHANGES[x] for x in read if self._random.random() < 0.6]
            seed = self._random.randrange(100)
            lines += [*(self._random.choice(x).format(seed=seed) for x in changes), call]
        return tuple(lines)


def _scopes(statements, calls):
    """The function's arrays by name, after each call that neither raises nor writes an input."""
    function, calls, captured, _ = Program(tuple(statements), ("locals()",), tuple(calls)).load()()
    scopes = []
    for mode, *arguments in calls:
        inputs = [*arguments[:2], *captured()]
        before = list(map(_version, inputs))
        try:
            with mode():
                (scope,) = function(*arguments)
        except Exception:
            continue
        arrays = {name: x for name, x in scope.items() if re.fullmatch(r"[xy]|[uv]\d+", name)}
        if before == list(map(_version, inputs)):
            scopes.append(arrays)
    return scopes


def _version(array):
    return array.tobytes() if isinstance(array, np.ndarray) else (array._version, array.shape)
