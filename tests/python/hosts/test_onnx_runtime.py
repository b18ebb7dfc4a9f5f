"""The library at `df.onnxruntime_library()`, in the real ONNX Runtime."""

import concurrent.futures
import copy
import functools

import numpy as np
import pytest
import torch

import detfuse as df
from saved_graphs import FOLDER
from support.lane_head import PlainLaneHead, frame
from support.onnx_graphs import export, onnx, onnxruntime, our_nodes, run, session_of
from support.oracle import assert_matches, randint, randn, run_python


def body(x, rows):
    return x[rows].softmax(1), x[x[:, 0] > 0].sort(0)[0]


@functools.cache
def _model():
    return export(df.fuse(body), randn(5, 4), randint(0, 5, 3))


@pytest.fixture
def model():
    return copy.deepcopy(_model())


def arguments(count, seed=0):
    return randn(count, 4, seed=seed), randint(0, count, count, seed=seed)


RUN_SAVED = """
    import sys
    from pathlib import Path
    import numpy as np
    import onnxruntime

    library, folder, scratch = map(Path, sys.argv[1:])
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(library))
    for path in folder.glob("*.onnx"):
        session = onnxruntime.InferenceSession(path, options)
        np.savez(scratch / path.stem, *session.run(None, {"features": np.load(scratch / "x.npy")}))
    assert not {"detfuse", "torch"} & set(sys.modules)
"""


def test_saved_graphs_run_without_the_python_package(tmp_path):
    """Each was exported for a frame with no lanes."""
    np.save(tmp_path / "x", frame(0).numpy())
    run_python(RUN_SAVED, df.onnxruntime_library(), FOLDER, tmp_path)
    results = [list(map(torch.from_numpy, np.load(x).values())) for x in tmp_path.glob("*.npz")]
    assert_matches(results, [PlainLaneHead()(frame(0))] * 2, 1e-4)


COUNT_THREADS = """
    import os, sys
    import numpy as np
    import onnxruntime

    os.environ["OMP_NUM_THREADS"] = "4"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    options.register_custom_ops_library(sys.argv[1])
    session = onnxruntime.InferenceSession(sys.argv[2], options)
    before = len(os.listdir("/proc/self/task"))
    inputs = np.ones((200_000, 4), np.float32), np.arange(200_000)
    session.run(None, {given.name: x for given, x in zip(session.get_inputs(), inputs)})
    print(len(os.listdir("/proc/self/task")) - before)
"""


def test_a_large_call_starts_no_threads_beside_the_sessions(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    assert int(run_python(COUNT_THREADS, df.onnxruntime_library(), tmp_path / "model.onnx")) == 0


def test_threads_share_sessions_whose_memory_is_all_onnx_runtimes(model):
    sessions = [session_of(model) for _ in range(2)]
    cases = [arguments(count, seed) for seed, count in enumerate([1, 50, 40_000] * 8)]
    before = df.memory_stats().allocations
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: run(sessions[n % 2], *cases[n]), range(len(cases))))
    assert df.memory_stats().allocations == before
    assert_matches(results, [body(*case) for case in cases])


@pytest.mark.parametrize("offset", [0, 1])
def test_an_output_may_be_bound_to_memory_of_any_alignment(model, offset):
    session, given = session_of(model), arguments(50)
    binding, output = session.io_binding(), torch.zeros(offset + 200)[offset:]
    for parameter, x in zip(session.get_inputs(), given, strict=True):
        binding.bind_cpu_input(parameter.name, x.numpy())
    name = session.get_outputs()[0].name
    binding.bind_output(name, "cpu", 0, np.float32, (50, 4), output.data_ptr())
    session.run_with_iobinding(binding)
    assert_matches(output.view(50, 4), body(*given)[0])


def test_a_failed_check_fails_only_its_run(model):
    session = session_of(model)
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT.*index\[1\] is 7"):
        run(session, randn(7, 4), torch.tensor([0, 7]))
    assert_matches(run(session, *arguments(7)), body(*arguments(7)))


def test_the_cuda_provider_gives_the_same(model, gpu):
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("needs onnxruntime-gpu")
    session = session_of(model, "CUDAExecutionProvider")
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    for count in 1, 50, 40_000:
        assert_matches(run(session, *arguments(count)), body(*arguments(count)))


def edit_record(edit):
    def damage(graph, node):
        node.attribute[0].s = edit(node.attribute[0].s)

    return damage


def retype(values, element_type):
    def damage(graph, node):
        getattr(graph, values)[0].type.tensor_type.elem_type = element_type

    return damage


def drop_output(graph, node):
    del graph.output[1], node.output[1]


DAMAGE = {
    "damaged": edit_record(lambda record: record[:-8]),
    "newer detfuse": edit_record(lambda record: b"v99" + record[2:]),
    "record": lambda graph, node: node.ClearField("attribute"),
    "says that output 0 is uint8, but for these inputs it is float": retype(
        "output", onnx.TensorProto.UINT8
    ),
    "tensors": lambda graph, node: node.input.append(node.input[-1]),
    "result_count must be 2": drop_output,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_node_that_is_not_as_it_was_exported_is_refused(model, message):
    DAMAGE[message](model.graph, *our_nodes(model))
    with pytest.raises(Exception, match=f"ONNXRuntimeError.*{message}"):
        run(session_of(model), *arguments(5))


def test_an_element_type_that_detfuse_lacks_is_refused(model):
    retype("input", onnx.TensorProto.UINT64)(model.graph, None)
    x, rows = arguments(5)
    with pytest.raises(Exception, match="element type 13, but detfuse has only bool, uint8"):
        run(session_of(model), x.abs().to(torch.uint64), rows)
