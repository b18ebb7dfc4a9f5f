"""A stand-in for ONNX Runtime's CUDA provider on the driver double, which the real one cannot use.

It takes the layout of the ABI from hosts/onnxruntime/abi.h, and its behaviour from ONNX Runtime's
header. All its work is queued on one stream, so a kernel on any other reads poison.
"""

import ctypes
import inspect
import re
import types
from pathlib import Path

import numpy as np
import onnx

import detfuse as df
from benchmarks.cuda_model import driver_double
from support import foreign_cuda

ABI = (Path(__file__).parents[3] / "hosts" / "onnxruntime" / "abi.h").read_text()
SLOTS = {name: int(slot) for name, slot in re.findall(r">\s+(\w+)\{\s*(\d+)\};", ABI)}
_OP = ABI.partition("struct CustomOp {")[2].partition("\n};")[0]
OP_FIELDS = [a or b for a, b in re.findall(r"\(\*(\w+)\)|(\w+) = (?:kApiVersion|nullptr)", _OP)]

Word = ctypes.c_size_t
CPU_INPUT = -2


def _c_function(function):
    """Each parameter of the ABI is an integer or a pointer."""
    return ctypes.CFUNCTYPE(Word, *[Word] * len(inspect.signature(function).parameters))(function)


def _put(address, value, kind=Word):
    kind.from_address(address).value = value
    return 0


class StatusError(Exception):
    pass


class Host:
    def __init__(self, device=0, version=18):
        self.device, self.version = device, version
        self.ops, self.scratch = [], set()
        self.scratch_requests, self.has_room = 0, True
        self._objects, self._allocations = {}, []
        self.stream = self._create("cuStreamCreate", 1)
        self._functions = {name: _c_function(getattr(self, name)) for name in SLOTS}
        self._table = (Word * (max(SLOTS.values()) + 1))()
        for name, function in self._functions.items():
            self._table[SLOTS[name]] = ctypes.cast(function, ctypes.c_void_p).value
        # The library keeps a domain for each table that it has seen, by its address.
        _hosts.append(self)

    def register(self):
        text = ctypes.create_string_buffer(f"1.{self.version}.0".encode())
        get_api = _c_function(
            lambda wanted: ctypes.addressof(self._table) if wanted % 2**32 <= self.version else 0
        )
        get_version = _c_function(lambda: ctypes.addressof(text))
        base = (ctypes.c_void_p * 2)(
            *(ctypes.cast(f, ctypes.c_void_p) for f in (get_api, get_version))
        )
        register = ctypes.CDLL(df.onnxruntime_library()).RegisterCustomOps
        register.restype = Word
        self._check(register(None, base))
        provider = b"CUDAExecutionProvider"
        (self._op,) = (
            op
            for op in self.ops
            if ctypes.string_at(_call(op, "GetExecutionProviderType", op)) == provider
        )

    def run(self, node, inputs, output_types):
        """It waits only after the node, as a session does."""
        kernel, record = Word(), onnx.helper.get_node_attr_value(node, "record")
        table, address = ctypes.addressof(self._table), ctypes.addressof(kernel)
        self._check(
            _call(self._op, "CreateKernelV2", self._op, table, self._handle(record), address)
        )
        values = [self._input(position, x) for position, x in enumerate(inputs)]
        context = types.SimpleNamespace(inputs=values, types=output_types, outputs={})
        status = []
        try:
            with foreign_cuda.current(self.device):
                self.counters = driver_double.count(
                    lambda: status.append(
                        _call(self._op, "KernelComputeV2", kernel.value, self._handle(context))
                    )
                )
            self._check(status[0])
            return [self._read(context.outputs[i]) for i in range(len(output_types))]
        finally:
            _call(self._op, "KernelDestroy", kernel.value)
            self._driver("cuStreamSynchronize", self.stream)
            while self._allocations:
                self._driver("cuMemFree_v2", self._allocations.pop())

    def _driver(self, name, *arguments):
        with foreign_cuda.current(self.device):
            assert getattr(driver_double.driver(), name)(*map(Word, arguments)) == 0, name

    def _create(self, name, argument):
        result = Word()
        self._driver(name, ctypes.addressof(result), argument)
        return result.value

    def _allocate(self, size):
        if size > 0:
            self._allocations.append(self._create("cuMemAlloc_v2", size))
        return self._allocations[-1] if size > 0 else 0

    def _handle(self, item):
        self._objects[id(item)] = item
        return id(item)

    def _check(self, status):
        if status:
            raise StatusError(self._objects[status].value.decode())

    def _input(self, position, array):
        kind = ctypes.c_int(_call(self._op, "GetInputMemoryType", self._op, min(position, 2)))
        if kind.value == CPU_INPUT:
            return types.SimpleNamespace(array=array, data=array.ctypes.data, device=None)
        value = self._on_device(array)
        if array.size > 0:
            self._driver(
                "cuMemcpyHtoDAsync_v2", value.data, array.ctypes.data, array.nbytes, self.stream
            )
        return value

    def _on_device(self, array):
        return types.SimpleNamespace(
            array=array, data=self._allocate(array.nbytes), device=self.device
        )

    def _read(self, value):
        array = value.array
        if array.size > 0:
            self._driver(
                "cuMemcpyDtoHAsync_v2", array.ctypes.data, value.data, array.nbytes, self.stream
            )
        return array

    # The functions of OrtApi. A value is its own type and shape, and its own memory info.

    def CreateStatus(self, code, message):
        return self._handle(ctypes.create_string_buffer(ctypes.string_at(message)))

    def GetErrorMessage(self, status):
        return ctypes.addressof(self._objects[status])

    def CreateCustomOpDomain(self, name, out):
        return _put(out, self._handle([]))

    def CustomOpDomain_Add(self, domain, op):
        self._objects[domain].append(op)
        return 0

    def AddCustomOpDomain(self, options, domain):
        self.ops += self._objects[domain]
        return 0

    def GetTensorMutableData(self, value, out):
        return _put(out, self._objects[value].data)

    def GetTensorTypeAndShape(self, value, out):
        return _put(out, value)

    GetTensorMemoryInfo = GetTensorTypeAndShape

    def GetTensorElementType(self, value, out):
        dtype = self._objects[value].array.dtype
        return _put(out, onnx.helper.np_dtype_to_tensor_dtype(dtype), ctypes.c_int)

    def GetDimensionsCount(self, value, out):
        return _put(out, self._objects[value].array.ndim)

    def GetDimensions(self, value, out, count):
        for axis, size in enumerate(self._objects[value].array.shape[:count]):
            _put(out + 8 * axis, size)
        return 0

    def MemoryInfoGetId(self, value, out):
        return _put(out, self._objects[value].device, ctypes.c_int)

    def KernelInfoGetAttribute_string(self, record, name, out, size):
        text = self._objects[record] + b"\0"
        if out:
            ctypes.memmove(out, text, len(text))
        return _put(size, len(text))

    def KernelContext_GetInputCount(self, context, out):
        return _put(out, len(self._objects[context].inputs))

    def KernelContext_GetOutputCount(self, context, out):
        return _put(out, len(self._objects[context].types))

    def KernelContext_GetInput(self, context, position, out):
        return _put(out, self._handle(self._objects[context].inputs[position]))

    def KernelContext_GetOutput(self, context, position, sizes, rank, out):
        context = self._objects[context]
        shape = tuple(Word.from_address(sizes + 8 * axis).value for axis in range(rank))
        if position not in context.outputs:
            context.outputs[position] = self._on_device(np.empty(shape, context.types[position]))
        if context.outputs[position].array.shape != shape:
            return self._failure("an output's shape cannot change")
        return _put(out, self._handle(context.outputs[position]))

    def KernelContext_GetGPUComputeStream(self, context, out):
        return _put(out, self.stream)

    def KernelContext_GetAllocator(self, context, place, out):
        return _put(out, place)

    def KernelContext_GetScratchBuffer(self, context, place, size, out):
        if not self.has_room:
            return self._failure("the arena is full")
        self.scratch_requests += 1
        address = self._allocate(size)
        self.scratch.add((address, size))
        return _put(out, address)

    def AllocatorFree(self, allocator, address):
        """The stream's next node gets the memory at once."""
        (block,) = (block for block in self.scratch if block[0] == address)
        self.scratch.remove(block)
        self._driver("cuMemsetD8Async", address, 0xFF, block[1], self.stream)
        return 0

    def AllocatorAlloc(self, allocator, size, out):
        return self._failure("another stream could be given this memory too early")

    def KernelContext_ParallelFor(self, context, task, count, batches, argument):
        for number in range(count):
            ctypes.CFUNCTYPE(None, Word, Word)(task)(argument, number)
        return 0

    def ReleaseStatus(self, _):
        return 0

    ReleaseAllocator = ReleaseTensorTypeAndShapeInfo = ReleaseStatus

    def _failure(self, message):
        return self._handle(ctypes.create_string_buffer(message.encode()))


_hosts = []


def _call(op, name, *arguments):
    """A callback of an OrtCustomOp, each of whose fields takes a word."""
    address = Word.from_address(op + ctypes.sizeof(Word) * OP_FIELDS.index(name)).value
    return ctypes.CFUNCTYPE(Word, *[Word] * len(arguments))(address)(*arguments)
