"""A random function with its state and its calls, as Python source."""

import dataclasses
import linecache
import textwrap

_SOURCE = """\
import copy, math, random
import numpy as np, torch, torch.nn.functional as F
from support.random_functions.comparison import compare
from support.random_functions.props import Doubled, Net, Reversed, Scaled
from support.random_functions.props import array, parameter, tensor

def make():
    global gain, count, table, lookup
    gain, count, table, lookup = 2.0, 1, tensor((64,), 4), array((64,), 5)
    shift, flag, bias = 0.5, True, tensor((), 6, grad=True)
    net, options, steps = Net(), {{"scale": 3, "mode": "a"}}, [1, 2]
    notes, source = {{"calls": 0, "log": []}}, torch.Generator().manual_seed(7)

    def f(x, y, n):
{body}

    def calls():
        global gain, count, table, lookup
        nonlocal shift, flag, bias, source
{calls}

    def captured():
        return [table, lookup, bias, *net.parameters(), *net.buffers()]

    def effects():
        return copy.deepcopy(notes), hash(source.get_state().numpy().tobytes())

    return f, calls(), captured, effects

if __name__ == "__main__":
    compare(make)
"""


@dataclasses.dataclass(frozen=True)
class Program:
    statements: tuple[str, ...]
    results: tuple[str, ...]
    calls: tuple[str, ...]
    """Lines that change the state, or yield a gradient mode and the arguments of a call."""

    def __str__(self):
        body = [*self.statements, f"return [{', '.join(self.results)}]"]
        body, calls = (textwrap.indent("\n".join(x), " " * 8) for x in (body, self.calls))
        return _SOURCE.format(body=body, calls=calls)

    def load(self):
        """The source's `make`."""
        source, name, scope = str(self), "random_function.py", {"__name__": "random_function"}
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
        exec(compile(source, name, "exec"), scope)
        return scope["make"]

    def shrunk(self, fails):
        """Without each line or result that `fails` does not need."""
        for field in ("calls", "results", "statements", "calls"):
            for position in reversed(range(len(getattr(self, field)))):
                items = getattr(self, field)
                smaller = dataclasses.replace(
                    self, **{field: items[:position] + items[position + 1 :]}
                )
                self = smaller if fails(smaller) else self
        return self
