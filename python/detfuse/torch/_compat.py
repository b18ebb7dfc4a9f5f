"""PyTorch's private names, and all that differs between its versions from 2.5 on.

No other module may use such a name, so a new version of PyTorch can break only this one. A test
sees to that. Add a name here only if PyTorch has no public way to do the same.

Dynamo traces some of these functions, so they are plain Python or PyTorch's own objects. Dynamo
and AOTAutograd take seconds to import, so the functions that need them import them.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch._prims_common import suggest_memory_format as suggest_memory_format
from torch._subclasses.fake_tensor import DynamicOutputShapeException as DynamicOutputShapeException
from torch._subclasses.fake_tensor import FakeTensor as FakeTensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad as forward_ad
from torch.nn.modules import module as _all_modules
from torch.utils._device import DeviceContext, _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves as tree_leaves

from detfuse._torch_support import TorchNames
from detfuse._when_imported import when_imported

_Function = TypeVar("_Function")

NAMES = TorchNames(
    compiled_module="torch._C",
    fake_tensor_modules=("torch._subclasses.", "torch.fx.experimental."),
    module_tables=("_parameters", "_buffers", "_modules"),
)
TORCHSCRIPT_MODULE = "torch.jit._script"

# Tensors and their memory. python/bindings/tensors.cpp takes its names from here too.

to_dlpack, from_dlpack_capsule = torch._C._to_dlpack, torch._C._from_dlpack
current_gpu = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
current_raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
shares_memory = torch._C._is_alias_of
make_wrapper_subclass = torch.Tensor._make_wrapper_subclass
assert_on_data = torch._assert
check = torch._check
"""Asserts something of sizes, which PyTorch's tracers then take as known."""


def write_count(tensor: Any) -> int:
    """How often it has been written in place."""
    return tensor._version


def is_zero_tensor(tensor: Any) -> bool:
    """Whether it is a tensor of zeros that has no memory."""
    return tensor._is_zerotensor()


def fast_allocators() -> tuple[Callable[..., Any], ...] | None:
    """The compiled functions with which Inductor makes tensors, if they work as expected.

    They make an empty tensor on the CPU, one on the current GPU, and a part of another tensor.
    """
    with contextlib.suppress(AttributeError, TypeError, RuntimeError):
        compiled = torch._C._dynamo.guards
        on_cpu, part = compiled._empty_strided_cpu, compiled._reinterpret_tensor
        trial = part(on_cpu((6,), (1,), torch.int8), (2,), (1,), 3)
        if (trial.shape, trial.storage_offset(), trial.dtype) == ((2,), 3, torch.int8):
            return on_cpu, compiled._empty_strided_cuda, part
    return None


def tf32_setting(backend: Any) -> str | bool:
    """That of `torch.backends.cudnn`, or of `torch.backends.cuda.matmul`."""
    # PyTorch 2.9 has new names, and refuses the old ones once those are used.
    if not hasattr(torch.backends.cudnn, "conv"):
        return backend.allow_tf32
    return (backend.conv if backend is torch.backends.cudnn else backend).fp32_precision


# Modes, transforms and tracers.

no_torch_function = torch._C.DisableTorchFunction
is_torch_function_enabled = torch._C._is_torch_function_enabled
function_mode_count = torch._C._len_torch_function_stack
dispatch_mode_count = torch._C._len_torch_dispatch_stack
no_dispatch_modes = _disable_current_modes
below_autograd = torch._C._AutoDispatchBelowAutograd
is_jit_tracing = torch._C._is_tracing
jit_value_of = torch._C._get_value_trace
has_functorch_transforms = torch._C._are_functorch_transforms_active
functions_that_take_the_default_device = _device_constructors
FORWARD_AD_LEVEL = "_current_level"
"""The attribute of `forward_ad` that `has_forward_ad` reads."""


def has_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def has_recording_mode() -> bool:
    """Whether one of the modes is on with which PyTorch builds a graph."""
    modes = torch._C._TorchDispatchModeKey
    return any(map(torch._C._get_dispatch_mode, (modes.FAKE, modes.PROXY, modes.FUNCTIONAL)))


def is_torch_dispatch_enabled() -> bool:
    return not torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python)


def is_transformed(tensor: Any) -> bool:
    """Whether `vmap` or another transform of `torch.func` has wrapped it."""
    functorch = torch._C._functorch
    return functorch.is_functorch_wrapped_tensor(tensor) or functorch.is_legacy_batchedtensor(
        tensor
    )


def opts_out_of_torch_function(cls: Any) -> bool:
    return cls.__torch_function__ is torch._C._disabled_torch_function_impl


def default_device() -> Any:
    """That of `with torch.device(...)` or `set_default_device`; None for the CPU."""
    for position in reversed(range(function_mode_count())):
        if isinstance(mode := torch._C._get_function_stack_at(position), DeviceContext):
            return None if mode.device.type == "cpu" else mode.device
    return None


@contextlib.contextmanager
def no_jit_tracing() -> Iterator[None]:
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)


class DispatchMode(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or else PyTorch would import Dynamo."""
        return False


def new_fake_mode() -> Any:
    """In it, sizes may come from data, and reading a tensor's address raises."""
    from torch._functorch import config
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    with config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
        return FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())


FAKE_TENSOR_LOGGER = logging.getLogger(FakeTensor.__module__)
CONVOLVES_UNKNOWN_SIZES = torch.__version__ >= "2.12"
"""Whether a fake convolution is known to take a height and a width that have no example."""


def expression_of(number: Any) -> Any:
    """A symbolic number's formula, in SymPy."""
    return number.node.expr


def hint_of(number: Any) -> Any:
    """Its value in the call that is being traced, which adds no guard."""
    return number.node.hint


def has_min_or_max(number: Any) -> bool:
    from torch.utils._sympy.functions import Max, Min

    return expression_of(number).has(Min, Max)


# Ops and autograd.

OpOverload = torch._ops.OpOverload
OPS = (OpOverload, torch._ops.OpOverloadPacket)
"""The classes of all that is in `torch.ops`."""
# A call may wait for the GPU, which a CUDA graph cannot hold. PyTorch before 2.8 lacks that tag.
CUSTOM_OP_TAGS = [
    getattr(torch.Tag, name)
    for name in ("pt2_compliant_tag", "cudagraph_unsafe")
    if hasattr(torch.Tag, name)
]
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def add_tags(op: Any, tags: Sequence[Any]) -> None:
    """For an op that C++ has defined. The stable interface of PyTorch 2.10 can give it none."""
    op._tags = [*op.tags, *tags]


def schema_of(op: Any) -> Any:
    """None for what is no op."""
    return getattr(op, "_schema", None)


def is_composite(op: Any) -> bool:
    """Whether it is written in terms of other ops."""
    name = op.name()
    has_kernel_for = torch._C._dispatch_has_kernel_for_dispatch_key
    return torch._C._dispatch_has_kernel(name) and has_kernel_for(name, _COMPOSITE)


def call_composite(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return op._op_dk(_COMPOSITE, *args, **kwargs)


def shorten_calls(function: Any) -> Callable[..., Any]:
    """Spares a `torch.autograd.Function` some Python frames in each pass.

    It gives an `apply` that is right as long as no transform of `torch.func` is on.
    """
    function._backward_cls.apply = function.backward
    return super(torch.autograd.Function, function).apply


# Modules. The public ways skip None and repeats, or cost too much for each call of a model.


def children(module: Any) -> dict[str, Any]:
    return module._modules


def own_parameters(module: Any) -> dict[str, Any]:
    return module._parameters


def own_buffers(module: Any) -> dict[str, Any]:
    return module._buffers


def convolution_of(module: Any) -> Callable[..., Any]:
    """The method of a `Conv2d` that takes an input, a weight and a bias."""
    return module._conv_forward


def has_own_hooks(module: Any) -> bool:
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )


def has_global_hooks() -> bool:
    return bool(
        _all_modules._global_forward_pre_hooks
        or _all_modules._global_forward_hooks
        or _all_modules._global_backward_pre_hooks
        or _all_modules._global_backward_hooks
    )


def has_own_call(module: Any) -> bool:
    """Whether this instance has a hook or a `forward` of its own, or has had `compile` called."""
    state = module.__dict__
    return bool(
        state["_forward_hooks"]
        or state["_forward_pre_hooks"]
        or state["_backward_hooks"]
        or state["_backward_pre_hooks"]
        or "forward" in state
        or "_compiled_call_impl" in state
    )


def is_compiled(module: Any) -> bool:
    """Whether `torch.compile` has made it, or its `compile` has been called."""
    return module._compiled_call_impl is not None or "_orig_mod" in module._modules


def is_replica(module: Any) -> bool:
    """Whether `DataParallel` has made it."""
    return bool(module.__dict__.get("_is_replica"))


def class_behind_export_proxy(cls: type) -> type:
    """If a model holds a module twice, `torch.export` puts a class in front of each one's."""
    return cls.__bases__[-1] if any(x.__name__ == "AttrProxy" for x in cls.__bases__) else cls


# AOTAutograd, for the backend.


def aot_backend(**options: Any) -> Callable[..., Any]:
    from torch._dynamo.backends.common import aot_autograd

    return aot_autograd(**options)


def is_dynamos_error(error: Exception) -> bool:
    from torch._dynamo.exc import TorchDynamoException

    return isinstance(error, TorchDynamoException)


def mark_boxed(function: _Function) -> _Function:
    """Tells AOTAutograd that `function` takes its arguments as one list."""
    function._boxed_call = True  # type: ignore[attr-defined]
    return function


def decompositions_of(names: Sequence[str]) -> dict[Any, Callable[..., Any]]:
    """By overload, for those of these ATen ops that this PyTorch has."""
    from torch._decomp import get_decompositions

    aten = torch.ops.aten
    return get_decompositions([getattr(aten, name) for name in names if hasattr(aten, name)])


def min_cut_partition(joint: Any, *args: Any, **kwargs: Any) -> Any:
    from torch._functorch import config
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    # These two guesses at Inductor's fusions would save a table however large it is.
    with config.patch(ban_recompute_used_far_apart=False, ban_recompute_long_fusible_chains=False):
        return min_cut_rematerialization_partition(joint, *args, **kwargs)


def number_in(tensor: Any) -> Any:
    """`tensor.item()`. For a fake tensor that is a new symbol, which no result need account for."""
    shape_env = getattr(getattr(tensor, "fake_mode", None), "shape_env", None)
    if shape_env is None:
        return tensor.item()
    with shape_env.ignore_fresh_unbacked_symbols():
        return tensor.clone().item()  # A tensor remembers its symbol.


# The ONNX exporter. Its only public hook is an argument, which each user would have to pass.


def add_onnx_translations(load: Callable[[], dict[Any, Callable[..., Any]]]) -> None:
    """`load` gives, for each op, a function of its arguments with ONNX values in place of nodes."""

    def add() -> None:
        from torch.onnx._internal.exporter._torchlib._torchlib_registry import onnx_impl

        for op, translation in load().items():
            onnx_impl(op, no_compile=True)(translation)

    if torch.__version__ >= "2.8":
        # The first export imports PyTorch's own translations, just before it lists them all.
        when_imported("torch.onnx._internal.exporter._torchlib.ops", add)


def fx_node_of(value: Any) -> Any:
    """The node of the exported program that an ONNX value was made for."""
    producer = value.producer()
    graph = (value if producer is None else producer).meta["node"].graph
    return next(node for node in graph.nodes if node.name == value.name)


def add_onnx_node(node: Any) -> None:
    """To the graph that is being written. Only a translation may call it."""
    from torch.onnx._internal.exporter import _core

    _core.current_tracer.nodes.append(node)


# Dynamo.

_GUARD_NAMES = (f"detfuse_guard{number}" for number in itertools.count())


def assume_constant_result(function: _Function) -> _Function:
    """`torch.compiler.assume_constant_result`, without its import of Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def run_natively(*functions: Any) -> None:
    """Dynamo may inline these, but after a graph break it leaves them and their callees alone."""
    when_imported("torch._dynamo", functools.partial(_skip_frames_of, functions))


def _skip_frames_of(functions: Sequence[Any]) -> None:
    from torch._dynamo import eval_frame, types

    for function in functions:
        if hasattr(eval_frame, "set_code_exec_strategy"):
            skip = types.FrameExecStrategy(types.FrameAction.SKIP, types.FrameAction.SKIP)
            eval_frame.set_code_exec_strategy(function.__code__, skip)
        else:  # Before PyTorch 2.7.
            eval_frame.skip_code(function.__code__)


def shield_callees(*methods: tuple[type, str]) -> None:
    """For methods that those functions call. Before 2.7, Dynamo would start anew in each."""

    def shield() -> None:
        from torch._dynamo import eval_frame

        if not hasattr(eval_frame, "set_code_exec_strategy"):
            for cls, name in methods:
                setattr(cls, name, torch.compiler.disable(getattr(cls, name)))

    when_imported("torch._dynamo", shield)


def load_comptime() -> Callable[[Callable[[Any], None]], None]:
    """`comptime(f)` has Dynamo call `f` as it traces that line. See `DynamoFrame`."""
    from torch._dynamo.comptime import comptime

    return comptime


class DynamoValue:
    """A Python object, as Dynamo knows it while it traces."""

    def __init__(self, variable: Any) -> None:
        self._variable = variable.realize()

    def is_from_outside(self) -> bool:
        """False for one that the compiled code has made, which no guard can reach."""
        return self._variable.source is not None

    def is_constant(self) -> bool:
        return self._variable.is_python_constant()

    def python_type(self) -> type:
        return self._variable.python_type()

    def constant(self) -> Any:
        return self._variable.as_python_constant()

    def real_object(self) -> Any:
        return self._variable.value if hasattr(self._variable, "value") else self.constant()

    def example(self) -> Any:
        """The fake tensor or the symbolic number."""
        return self._variable.as_proxy().node.meta["example_value"]

    def items(self) -> list[DynamoValue]:
        return [DynamoValue(item) for item in self._variable.items]

    def guard_identity(self, attribute: str | None = None) -> None:
        """Has Dynamo compile again for another object, here or in that attribute."""
        from torch._dynamo.guards import GuardBuilder, install_guard
        from torch._dynamo.source import AttrSource

        if (source := self._variable.source) is not None:
            source = source if attribute is None else AttrSource(source, attribute)
            install_guard(source.make_guard(GuardBuilder.ID_MATCH))

    def guard_with(self, make_test: Callable[[], Callable[..., bool]], what: str) -> None:
        """Has it compile again when a test fails. That is made once Dynamo has finished tracing."""
        from torch._dynamo.guards import install_guard

        def install(builder: Any, guard: Any) -> None:
            name = next(_GUARD_NAMES)
            builder.add_python_lambda_leaf_guard_to_root(
                [f"{name}()"], [what], closure_vars={name: make_test()}
            )

        install_guard(self._variable.source.make_guard(install))


class PendingWrites(NamedTuple):
    """What the compiled code has changed so far. Dynamo holds that back until its graph ends."""

    objects: set[int]
    """The ids of the changed objects, such as lists and cells."""
    attributes: list[tuple[int, Any, str]]
    """For each assignment to an attribute or a global: the owner's id, its dict, and the name."""


class DynamoFrame:
    """The function that Dynamo is tracing, from the context that `comptime` passes."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def local(self, name: str) -> DynamoValue:
        variable = self._context.get_local(name)
        return DynamoValue(variable._i_will_not_complain_if_bc_breaks_VariableTracker())

    def graph_break(self, reason: str) -> None:
        """It raises."""
        self._context.graph_break(reason)

    def pending_writes(self) -> PendingWrites | None:
        """None if this PyTorch does not show them."""
        if torch.__version__ < "2.6":
            return None
        output = self._context._i_will_not_complain_if_bc_breaks_InstructionTranslator().output
        pending = output.side_effects
        tracked = pending.id_to_variable.items()
        identities = {id(variable): identity for identity, variable in tracked}
        attributes = []
        for variable, names in pending.store_attr_mutations.items():
            is_global = type(variable).__name__ == "NewGlobalVariable"
            owner = getattr(variable, "value", None)
            members = output.global_scope if is_global else getattr(owner, "__dict__", None)
            attributes += [(identities.get(id(variable), id(owner)), members, x) for x in names]
        changed = {identity for identity, variable in tracked if pending.is_modified(variable)}
        return PendingWrites(changed, attributes)

    def has_written_input(self) -> bool:
        """Whether the compiled code has written to a tensor from outside."""
        nodes = self._context.graph().nodes
        inputs = (x.meta.get("example_value") for x in nodes if x.op == "placeholder")
        return any(isinstance(x, torch.Tensor) and write_count(x) > 0 for x in inputs)


def is_exporting() -> bool:
    """In the versions that have this flag, Dynamo takes PyTorch's function to be always true."""
    if hasattr(torch.compiler, "_is_exporting_flag"):
        return bool(torch.compiler._is_exporting_flag)
    return hasattr(torch.compiler, "is_exporting") and bool(torch.compiler.is_exporting())


def may_lose_empty_integers() -> bool:
    """Whether the graph may be for an AOTInductor like 2.10's, which makes None of no SymInts."""
    return torch.__version__ < "2.16" and is_exporting()


def stop_allocating_to(pool: Any, device: torch.device) -> None:
    """After a capture that failed, if PyTorch has not seen to it."""
    older = "_cuda_endAllocateCurrentStreamToPool"
    stop = getattr(torch._C, "_cuda_endAllocateToPool", None) or getattr(torch._C, older)
    with contextlib.suppress(RuntimeError):
        stop(device.index, pool)
