"""Seeded random functions against eager mode."""

import collections

import pytest

from support.random_functions.comparison import compare
from support.random_functions.generator import generate

# Eager mode warns of writes to expanded tensors, and fused functions of being traced anew.
pytestmark = pytest.mark.filterwarnings("ignore")

DEFAULT_SEEDS, ALL_SEEDS, CHUNK = 125, 5000, 125


def error_of(program, device):
    try:
        compare(program.load(), device)
    except Exception as error:
        return error
    return None


def check(seeds, device=None):
    tally = collections.Counter()
    for seed in seeds:
        program = generate(seed, plain=device is not None)
        try:
            tally += compare(program.load(), device)
        except Exception as error:
            kind = type(error)
            small = program.shrunk(lambda x, kind=kind: type(error_of(x, device)) is kind)
            raise AssertionError(
                f"seed {seed} fails, and so does this script:\n\n{small}"
            ) from error
    share = tally["compared"] / tally.total()
    print(f"{share:.1%} of {tally.total()} calls were compared: {dict(tally)}")
    assert share > 0.8, tally


@pytest.mark.parametrize("first", range(0, ALL_SEEDS, CHUNK))
def test_each_equals_eager_mode_or_is_refused(first, request):
    if first >= DEFAULT_SEEDS:
        request.getfixturevalue("thorough")
    check(range(first, first + CHUNK))


def test_on_cuda(cuda, thorough):
    check(range(48), cuda)
