"""An error inside a fused function ends on the user's own line."""

import gc
import linecache
import pickle
import traceback
import weakref

import numpy as np
import pytest
import torch

import detfuse as df
from support.oracle import put

TABLE, GOOD, BAD = torch.arange(4.0), torch.tensor([1, 2]), torch.tensor([1, 9])


def look_up(table, rows):
    return table[rows]


def two_look_ups(table, first, second):
    one = table[first]
    other = look_up(table, second)
    return one + other


def code_of(places):
    return [linecache.getline(place[0], place[1]).strip() for place in places]


def assert_ends_on(error, *lines):
    assert code_of(error.origin) == list(lines)
    assert code_of(traceback.extract_tb(error.__traceback__))[-len(lines) :] == list(lines)


def test_a_bad_index_points_at_the_op_that_used_it(device):
    fused = df.fuse(two_look_ups)
    fused(*put(device, (TABLE, GOOD, GOOD)))
    with pytest.raises(df.BoundsError) as first:
        fused(*put(device, (TABLE, BAD, BAD)))
    assert_ends_on(first.value, "one = table[first]")
    with pytest.raises(df.BoundsError) as second:
        fused(*put(device, (TABLE, GOOD, BAD)))
    assert_ends_on(second.value, "other = look_up(table, second)", "return table[rows]")
    assert [place.function for place in second.value.origin] == ["two_look_ups", "look_up"]


@pytest.mark.parametrize("traced_before", [False, True], ids=["while_tracing", "in_a_later_call"])
def test_sizes_that_do_not_fit_point_at_their_op(traced_before):
    fused = df.fuse(two_look_ups)
    if traced_before:
        fused(TABLE, GOOD, GOOD)
    with pytest.raises(df.ShapeError) as raised:
        fused(TABLE, GOOD, torch.tensor([0, 1, 2]))
    assert_ends_on(raised.value, "return one + other")


@pytest.mark.parametrize("options", [{"checks": "deferred"}, {"padded": True}], ids=str)
def test_a_check_that_is_read_later_keeps_its_line(device, options):
    with pytest.raises(df.BoundsError) as raised:
        result = df.fuse(look_up, **options)(*put(device, (TABLE, BAD)))
        result.check() if "padded" in options else df.synchronize()
    assert_ends_on(raised.value, "return table[rows]")


def test_a_load_in_a_users_op_points_at_its_own_line():
    def shifted(x):
        def element(i):
            return x[i + 1]

        return df.compute(x.shape, element)

    with pytest.raises(df.BoundsError) as raised:
        df.fuse(shifted)(TABLE)
    assert_ends_on(raised.value, "return df.compute(x.shape, element)", "return x[i + 1]")


def test_the_line_is_kept_when_gradients_are_asked_for():
    with pytest.raises(df.BoundsError) as raised:
        df.fuse(look_up)(TABLE.clone().requires_grad_(), BAD)
    assert_ends_on(raised.value, "return table[rows]")


def test_an_op_that_is_called_directly_has_no_origin():
    with pytest.raises(df.BoundsError) as raised:
        df.gather(TABLE, 0, BAD)
    assert raised.value.origin == ()


def test_a_line_changes_no_kernel():
    df.fuse(look_up)(TABLE, GOOD)
    before = df.stats().compilations
    df.fuse(lambda table, rows: table[rows])(TABLE, GOOD)
    assert df.stats().compilations == before


def test_an_error_pickles_and_holds_no_argument_alive():
    table = np.arange(4.0)
    alive = weakref.ref(table)
    gc.disable()
    try:
        df.fuse(look_up)(table, BAD.numpy())
    except df.BoundsError as error:
        copy = pickle.loads(pickle.dumps(error))
    finally:
        del table
        is_dropped = alive() is None
        gc.enable()
    assert code_of(copy.origin) == ["return table[rows]"]
    assert is_dropped
