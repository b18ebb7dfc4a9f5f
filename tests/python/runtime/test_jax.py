import gc

import numpy as np
import pytest
import torch
import torchvision

import detfuse as df
from benchmarks.cuda_model import driver_double
from detfuse._arrays import interop


@pytest.fixture
def jax():
    """Imported late, since it starts threads, and only for the CPU."""
    jax = pytest.importorskip("jax")
    jax.config.update("jax_platforms", "cpu")
    return jax


@pytest.fixture
def x64(jax):
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@df.fuse
def best_boxes(boxes, scores):
    keep = df.ops.nms(boxes, scores, 0.5)
    return {"boxes": boxes[keep], "keep": keep}


def boxes_and_scores():
    random = np.random.default_rng(0)
    corners = random.uniform(0, 20, (40, 2)).astype(np.float32)
    return np.hstack([corners, corners + 10]), random.random(40, np.float32)


@pytest.mark.filterwarnings("error")
def test_jax_arrays_give_jax_arrays_that_jax_can_use(jax):
    boxes, scores = boxes_and_scores()
    expected = torchvision.ops.nms(torch.from_numpy(boxes), torch.from_numpy(scores), 0.5).numpy()
    on_jax = jax.numpy.asarray(boxes)
    result = best_boxes(on_jax, scores)
    assert all(isinstance(array, jax.Array) for array in result.values())
    np.testing.assert_array_equal(result["keep"], expected.astype(np.int32), strict=True)
    np.testing.assert_array_equal(result["boxes"], boxes[expected], strict=True)
    np.testing.assert_array_equal(on_jax[result["keep"]], boxes[expected])
    np.testing.assert_array_equal(
        jax.jit(lambda x, i: x[i])(on_jax, result["keep"]), boxes[expected]
    )


def test_nothing_is_copied_and_nothing_may_write_to_a_jax_array(jax):
    x = jax.numpy.arange(5.0)
    assert df.asarray(x).data_ptr() == x.unsafe_buffer_pointer()
    assert not df.asarray(x).numpy().flags.writeable
    before = df.memory_stats().bytes_in_use
    result = df.neg(x)
    assert df.memory_stats().bytes_in_use > before
    del x
    gc.collect()
    assert result.tolist() == [0, -1, -2, -3, -4]


@pytest.mark.parametrize("dtype", [d.value for d in df.DType])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)], ids=str)
def test_every_type_crosses_both_ways(jax, x64, dtype, shape):
    values = (
        np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(jax.numpy.dtype(dtype))
    )
    result = df.clone(jax.device_put(values))
    assert isinstance(result, jax.Array)
    np.testing.assert_array_equal(np.asarray(result), values, strict=True)


def test_with_x64_off_results_narrow_unless_an_integer_would_change(jax):
    for edge in (2**31 - 1, -(2**31)):
        total = df.sum(jax.numpy.array([edge, 0], "int32"))
        assert (total.dtype, total.item()) == ("int32", edge)
        with pytest.raises(df.DTypeError, match=f"{2 * edge}.*jax_enable_x64"):
            df.sum(jax.numpy.array([edge, edge], "int32"))
    assert df.nonzero(jax.numpy.zeros(2)).shape == (0, 1)
    assert df.to(jax.numpy.ones(2), df.float64).dtype == "float32"


def test_with_x64_on_results_keep_64_bits(jax, x64):
    assert df.sum(jax.numpy.full(4, 2**30, "int32")).item() == 2**32


def test_a_padded_call_raises_its_failed_check(jax):
    pick = df.fuse(lambda x, i: x[i], padded=True)
    with pytest.raises(df.BoundsError):
        pick(jax.numpy.ones(3), jax.numpy.array([0, 3])).check()


def test_jax_s_names_for_types_are_understood(jax):
    assert df.to(jax.numpy.ones(2), jax.numpy.bfloat16).dtype == jax.numpy.bfloat16
    with pytest.raises(df.DTypeError, match="uint32"):
        df.neg(jax.numpy.ones(2, "uint32"))
    with pytest.raises(df.DTypeError, match="NumPy cannot share bfloat16"):
        df.neg(np.ones(2, jax.numpy.bfloat16))


def test_a_captured_jax_array_leaves_the_results_library_to_the_arguments(jax):
    table = jax.numpy.array([10.0, 20.0])
    result = df.fuse(lambda x: table * x)(np.float32([1, 2]))
    assert (type(result), result.tolist()) == (np.ndarray, [10, 40])


@pytest.mark.parametrize("transform", ["jit", "grad", "vmap"])
def test_an_array_that_jax_is_tracing_is_refused_with_the_way_out(jax, transform):
    with pytest.raises(df.ArgumentError, match=r"JAX is tracing.*jax\.pure_callback"):
        getattr(jax, transform)(lambda x: df.sum(x))(jax.numpy.ones(3))


def test_a_callback_works_under_jit(jax):
    boxes = jax.numpy.asarray(boxes_and_scores()[0])
    result = jax.ShapeDtypeStruct((40, 40), "float32")
    overlaps = jax.jit(lambda b: jax.pure_callback(df.ops.box_iou, result, b, b))(boxes)
    np.testing.assert_array_equal(overlaps, df.ops.box_iou(boxes, boxes))


@pytest.mark.double
def test_jax_gets_a_cuda_result_without_a_wait(jax, cuda, monkeypatch):
    """JAX cannot use the driver double, so the array is handed over by itself."""
    monkeypatch.setattr(jax.dlpack, "from_dlpack", lambda array: array)
    result = df.neg(df.asarray([1.0, 2.0], device=cuda))
    assert driver_double.count(lambda: interop.jax_array(result)).host_waits == 0
