import ctypes
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch

import detfuse as df
from benchmarks.cuda_model import driver_double
from support.oracle import assert_matches, put, randn, run_python


@df.fuse
def weighted(x):
    return x * df.arange(x.shape[-1]) + 1


class Producer:
    """Another library's array, which records how it is asked for its memory."""

    def __init__(self, array):
        self.array, self.requests = array, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        self.requests.append(options)
        return self.array.__dlpack__(**options)


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize(
    ("wrap", "result_type"),
    [
        (np.asarray, np.ndarray),
        (torch.from_numpy, torch.Tensor),
        (df.asarray, df.Array),
        (Producer, df.Array),
        (OldProducer, df.Array),
    ],
)
def test_results_take_after_the_arguments_and_nothing_is_copied(wrap, result_type):
    x = np.ones(3, np.float32)
    assert df.asarray(wrap(x)).data_ptr() == x.ctypes.data
    before = df.memory_stats().bytes_in_use
    result = weighted(wrap(x))
    assert type(result) is result_type
    assert result.tolist() == [1, 2, 3]
    # The result is the allocator's own block, which goes back with it.
    assert df.memory_stats().bytes_in_use > before
    del result
    assert df.memory_stats().bytes_in_use == before


def test_numpy_results_are_writable_and_row_major():
    result = df.transpose(np.ones((2, 3)), 0, 1)
    assert result.flags.writeable
    assert result.flags.c_contiguous


@pytest.mark.parametrize("dtype", [d.value for d in df.DType])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)], ids=str)
def test_every_type_crosses_both_ways(dtype, shape):
    x = (randn(*shape).abs() * 2).to(getattr(torch, dtype))
    assert_matches(df.clone(x), x, 0)
    if dtype != "bfloat16":
        np.testing.assert_array_equal(df.clone(x.numpy()), x.numpy(), strict=True)


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def record_field(x):
    records = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


LAYOUTS = {
    "column-major": np.asfortranarray,
    "flipped": lambda x: x[::-1, :, ::-1],
    "strided": lambda x: x[:, ::2, ::3],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "offset by one element": lambda x: np.append(np.float32(0), x)[1:].reshape(x.shape),
    "read-only": read_only,
    "big-endian": lambda x: x.astype(">f4"),
    "misaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "field of a record": record_field,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_result_of_a_clean_array(device, layout):
    x = LAYOUTS[layout](randn(3, 5, 32).numpy())
    expected = x * np.arange(x.shape[-1], dtype="f4") + 1
    np.testing.assert_array_equal(weighted(df.asarray(x, device=device)).numpy(), expected)


@pytest.mark.parametrize(
    ("x", "name"),
    [
        (np.ones(2, np.uint32), "uint32"),
        (np.ones(2, np.complex64), "complex64"),
        (np.array(["a"], object), "object"),
        (torch.ones(2, dtype=torch.uint64), "uint64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_element_types_are_refused_by_name(x, name):
    with pytest.raises(df.DTypeError, match=name):
        weighted(x)


def test_arrays_that_are_more_than_their_memory_are_not_misread():
    with pytest.raises(TypeError, match="mask"):
        weighted(np.ma.masked_array([1.0], [True]))
    with pytest.raises(df.ArgumentError, match="dense and on the CPU or CUDA"):
        weighted(torch.ones(2).to_sparse())
    assert weighted(torch.tensor([1j, 2j]).conj().imag).tolist() == [1, -1]


def test_bfloat16_cannot_come_back_as_numpy():
    with pytest.raises(df.DTypeError, match="NumPy has no bfloat16"):
        df.to(np.ones(2), df.bfloat16)


def test_shared_memory_lives_as_long_as_its_last_user():
    x = np.arange(3.0)
    reference = weakref.ref(x)
    tensor, unused_capsule = torch.from_dlpack(df.asarray(x)), df.asarray(x).__dlpack__()
    del x
    gc.collect()
    assert tensor.tolist() == [0, 1, 2]
    del tensor
    assert reference() is not None
    del unused_capsule
    assert reference() is None


def test_exports_keep_read_only_and_never_have_negative_strides():
    x = np.arange(4.0)
    assert not df.asarray(read_only(x)).numpy().flags.writeable
    assert not np.from_dlpack(df.asarray(read_only(x))).flags.writeable
    assert not np.shares_memory(np.from_dlpack(df.asarray(x), copy=True), x)
    assert torch.from_dlpack(df.asarray(x[::-1])).tolist() == [3, 2, 1, 0]
    with pytest.raises(BufferError, match="copy"):
        df.asarray(x[::-1]).__dlpack__(copy=False)


def test_asarray_moves_and_casts(device):
    x = df.asarray([[1.5, 2.5]], device=device)
    assert (x.dtype, x.shape, x.device, x.ndim, len(x)) == (df.float32, (1, 2), device, 2, 1)
    assert x.to("cpu", torch.int32).numpy().tolist() == [[1, 2]]
    assert np.from_dlpack(x, device="cpu").tolist() == [[1.5, 2.5]]
    assert repr(pickle.loads(pickle.dumps(x))) == repr(x)
    assert repr(x) == f"Array([[1.5, 2.5]], dtype=float32, device='{device}')"


def test_cuda_memory_is_asked_for_on_a_stream(cuda):
    producer = Producer(put(cuda, torch.ones(3)))
    assert weighted(producer).tolist() == [1, 2, 3]
    assert producer.requests[0]["stream"] == 1
    with pytest.raises(BufferError, match="stream"):
        producer.array.__dlpack__(stream=0)
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        np.asarray(producer.array)


@pytest.mark.double
def test_an_export_makes_the_consumer_s_stream_wait_and_not_the_host(cuda):
    driver, context, stream = driver_double.driver(), ctypes.c_void_p(), ctypes.c_void_p()
    result, host = weighted(put(cuda, torch.ones(3))), np.zeros(3, np.float32)
    non_blocking = 1
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuStreamCreate(ctypes.byref(stream), non_blocking) == 0
    assert driver_double.count(lambda: result.__dlpack__(stream=stream.value)).host_waits == 0
    addresses = map(ctypes.c_void_p, (host.ctypes.data, result.data_ptr(), host.nbytes))
    assert driver.cuMemcpyDtoHAsync_v2(*addresses, stream) == 0
    assert driver.cuStreamSynchronize(stream) == 0
    assert driver.cuStreamDestroy_v2(stream) == 0
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    assert host.tolist() == [1, 2, 3]


@pytest.mark.double
def test_a_call_runs_on_the_device_of_its_data():
    result = weighted(df.asarray(np.ones(3, np.float32), device="cuda:1"))
    assert (result.device, result.tolist()) == ("cuda:1", [1, 2, 3])


def test_a_pytorch_tensor_is_used_on_pytorch_s_current_stream(gpu):
    weighted(torch.ones(3, device=gpu))
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(3, device=gpu)
        torch.cuda._sleep(100_000_000)
        result = weighted(x.fill_(1))
        assert (result.device, result.tolist()) == (x.device, [1, 2, 3])


def test_the_package_needs_only_numpy_and_leaves_cuda_alone_on_the_cpu():
    script = """
        import sys
        import numpy as np
        before = set(sys.modules)
        import detfuse as df
        df.exp(np.ones(3))
        added = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*added - sys.stdlib_module_names - {"numpy"})
        maps = open("/proc/self/maps").read()
        print(*(library in maps for library in ("libcuda", "libnvrtc", "libtorch")))
    """
    assert run_python(script).splitlines() == ["detfuse", "False False False"]
