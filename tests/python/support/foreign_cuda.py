"""Another library's streams and memory on the driver double, which no real library can use."""

import contextlib
import ctypes
import types

import numpy as np

from benchmarks.cuda_model import driver_double

Address = ctypes.c_void_p
LEGACY, NO_WAIT = 1, -1


@contextlib.contextmanager
def current(device):
    """Makes that device current on this thread, as cudaSetDevice does."""
    driver, context = driver_double.driver(), Address()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    try:
        yield
    finally:
        assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0


def call(name, *arguments):
    with current(0):
        assert getattr(driver_double.driver(), name)(*arguments) == 0, name


def create(name, *arguments):
    handle = Address()
    call(name, ctypes.byref(handle), *arguments)
    return handle


class Stream:
    """One that does not wait for the legacy stream."""

    def __init__(self):
        self.handle = create("cuStreamCreate", 1)
        self.ptr = self.handle.value

    def __del__(self):
        self.synchronize()
        call("cuStreamDestroy_v2", self.handle)
        self.handle = None

    def hold_back(self, consumer):
        event = create("cuEventCreate", 0)
        call("cuEventRecord", event, self.handle)
        call("cuStreamWaitEvent", Address(consumer), event, 0)
        call("cuEventDestroy_v2", event)

    def fill(self, address, byte, size):
        call("cuMemsetD8Async", Address(address), byte, ctypes.c_size_t(size), self.handle)

    def read(self, address, size):
        """Bytes that are there once `synchronize` has returned."""
        host = np.zeros(size, np.uint8)
        call("cuMemcpyDtoHAsync_v2", *map(Address, (host.ctypes.data, address, size)), self.handle)
        return host

    def synchronize(self):
        call("cuStreamSynchronize", self.handle)

    @contextlib.contextmanager
    def capture(self):
        """Gives an object whose `replay` and `destroy` work after the block."""
        graph, handle = types.SimpleNamespace(), Address()
        call("cuStreamBeginCapture_v2", self.handle, 0)
        try:
            yield graph
        finally:
            call("cuStreamEndCapture", self.handle, ctypes.byref(handle))
        ready = create("cuGraphInstantiateWithFlags", handle, ctypes.c_uint64(0))
        call("cuGraphDestroy", handle)
        graph.replay = lambda: call("cuGraphLaunch", ready, self.handle)
        graph.destroy = lambda: call("cuGraphExecDestroy", ready)


class _Managed(ctypes.Structure):
    """DLPack's DLManagedTensor."""

    _fields_ = (
        ("data", Address),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", Address),
        ("byte_offset", ctypes.c_uint64),
        ("manager_ctx", Address),
        ("deleter", ctypes.CFUNCTYPE(None, Address)),
    )


_exported = {}
_release = ctypes.CFUNCTYPE(None, Address)(lambda address: _exported.pop(address) and None)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, Address, ctypes.c_char_p, Address)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Bytes:
    """uint8 [size], filled on `stream`. Its memory goes to a new owner as soon as it is dropped."""

    def __init__(self, value, stream, size=64):
        self.stream, self.size, self.requests = stream, size, []
        self.address = create("cuMemAlloc_v2", ctypes.c_size_t(size)).value
        stream.fill(self.address, value, size)

    def __del__(self):
        self.stream.synchronize()
        call("cuMemFree_v2", Address(self.address))

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, max_version=None):
        self.requests.append(stream)
        if stream not in (NO_WAIT, self.stream.ptr):
            self.stream.hold_back(stream)
        return self.capsule()

    def capsule(self):
        shape = (ctypes.c_int64 * 1)(self.size)
        managed = _Managed(self.address, (2, 0), 1, (1, 8, 1, 0), shape, deleter=_release)
        _exported[ctypes.addressof(managed)] = managed, self
        return _new_capsule(ctypes.addressof(managed), b"dltensor", None)


def stand_in_for_cupy():
    """What detfuse uses of CuPy. The current stream is the module's `stream`."""
    cupy = types.ModuleType("cupy")
    cupy.stream = Stream()
    cupy.cuda = types.SimpleNamespace(get_current_stream=lambda: cupy.stream)

    class ndarray(Bytes):
        device = property(lambda _: current(0))

    class Imported:
        def __init__(self, array):
            self.capsule = array.__dlpack__(stream=cupy.stream.ptr, max_version=(1, 0))
            self.address, self.size = array.data_ptr(), array.numel()

        def tolist(self):
            host = cupy.stream.read(self.address, self.size)
            cupy.stream.synchronize()
            return host.tolist()

    cupy.ndarray, cupy.from_dlpack = ndarray, Imported
    return cupy
