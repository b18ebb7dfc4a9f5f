"""Exports functions to ONNX, and runs them in ONNX Runtime."""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import detfuse as df

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, *tensors):
        return self.function(*tensors)


def free_sizes(tensors):
    return (tree_map_only(torch.Tensor, lambda x: [torch.export.Dim.AUTO] * x.ndim, tensors),)


def export(function, *tensors):
    """As a ModelProto, in which each size is free that can be."""
    sizes = free_sizes(tensors)
    program = torch.onnx.export(Calls(function), tensors, dynamo=True, dynamic_shapes=sizes)
    return program.model_proto


def our_nodes(model):
    return [node for node in model.graph.node if node.domain == "detfuse"]


def session_of(model, provider="CPUExecutionProvider"):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    options.register_custom_ops_library(df.onnxruntime_library())
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=[provider])


def run(session, *tensors):
    pairs = zip(session.get_inputs(), tree_leaves(tensors), strict=True)
    results = session.run(None, {given.name: x.numpy() for given, x in pairs})
    return [torch.from_numpy(result) for result in results]
