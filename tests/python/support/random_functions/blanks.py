"""Fills in the blanks of one line, given what the function's variables hold in eager mode."""

import numpy as np

from . import vocabulary

_ENTRIES = (":", ":", ":", "1:", ":-1", "::2", "1::2", ":n", "-2:", "0", "-1", "None")


def memory_of(array):
    """Equal for arrays that may overlap."""
    if not isinstance(array, np.ndarray | np.generic):
        return array.untyped_storage()._cdata
    while isinstance(array.base, np.ndarray):
        array = array.base
    return id(array)


class Blanks(dict):
    """For `str.format_map`. A blank that occurs twice gets one text."""

    def __init__(self, random, scopes, for_numpy):
        """Each of `scopes` has the function's arrays by name, after one of the calls."""
        self._random, self._scopes, self._for_numpy = random, scopes, for_numpy
        self._names = [name for name in scopes[0] if all(name in scope for scope in scopes)]

    def __missing__(self, key):
        self[key] = str(getattr(self, f"_{key}")())
        return self[key]

    def line(self, text):
        line = self._random.choice(vocabulary.lines_of(text, self._for_numpy))
        if "{w}" in line:
            self["a"] = self["w"]
        return line.format_map(self)

    def _recent(self, names):
        return self._random.choices(names, [n + 1 for n in range(len(names))])[0]

    def _overlaps(self, first, second):
        return any(memory_of(x[first]) == memory_of(x[second]) for x in self._scopes)

    def _rank(self):
        return min(scope[self["a"]].ndim for scope in self._scopes)

    def _fits(self, name):
        """Whether it broadcasts to `a`."""
        pairs = [(x[name].shape, x[self["a"]].shape) for x in self._scopes]
        return all(
            len(own) <= len(whole)
            and all(p in (1, q) for p, q in zip(own[::-1], whole[::-1], strict=False))
            for own, whole in pairs
        )

    def _a(self):
        return self._recent(self._names)

    def _b(self):
        return self._random.choice(list(filter(self._fits, self._names)))

    def _w(self):
        """The target of a write, which is seldom an argument's memory."""
        own = [x for x in self._names if not (self._overlaps(x, "x") or self._overlaps(x, "y"))]
        return self._recent(own if own and self._random.random() < 0.95 else self._names)

    def _operand(self):
        """Eager mode's result is undefined if this overlaps the target."""
        if self._random.random() < 0.4:
            return self["number"]
        return f"({self['b']} * 1)" if self._overlaps(self["b"], self["w"]) else self["b"]

    def _d(self):
        return self._random.randrange(-1, self._rank())

    _e = _d

    def _i(self):
        return self._random.choice([0, 0, -1, 1])

    def _order(self):
        return self._random.sample(range(self._rank()), self._rank())

    def _subscript(self):
        entries = self._random.choices(_ENTRIES, k=self._random.randint(0, self._rank()))
        if not entries or self._random.random() < 0.3:
            entries.insert(self._random.randint(0, len(entries)), "...")
        return ", ".join(entries)

    def _rows(self):
        return self._random.choice(["[0]", "[-1]", "..., [0]", "[1, 0], ..."])

    def _mask(self):
        left = self._random.choice(["{a}", "{a} - {b}"]).format_map(self)
        return f"{left} {self._random.choice('<>')} 0.3"

    def _dtype(self):
        return self._random.choice(["torch.float32", "torch.float64", "x.dtype", "y"])

    def _small(self):
        return self._random.choice(["2", "count", "min({a}.shape[{d}], 2)"]).format_map(self)

    def _number(self):
        return self.line(vocabulary.NUMBERS)

    def _size(self):
        return self.line(vocabulary.SIZES)

    def _condition(self):
        return self.line(vocabulary.CONDITIONS)
