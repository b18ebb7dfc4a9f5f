"""What an earlier version pickled still loads, and new pickles name public modules.

Each of saved/*.pickle holds `examples()` as one version pickled them: the first release, and the
last version whose pickles named private modules. Running this file prints the same for any version.
"""

import importlib
import pickle
import pickletools
import sys
import typing
from pathlib import Path

import numpy as np
import pytest
import torch

import detfuse as df
import detfuse.torch.backend

SAVED = Path(__file__).parents[1] / "saved"
MODULES = ("detfuse", "detfuse.ops", "detfuse.cuda", "detfuse.torch", "detfuse.torch.backend")
NOT_EXPORTED = {"max", "aminmax", "batched_suppress", "device", "out of memory", "recorded"}
"""The examples whose classes have no public name."""


def public_names():
    for module in map(importlib.import_module, MODULES):
        for name in getattr(module, "__all__", dir(module)):
            if not name.startswith("_") and callable(member := getattr(module, name)):
                yield f"{module.__name__}.{name}", member


def raised_by(function, *args):
    with pytest.raises(df.Error) as caught:
        function(*args)
    return caught.value


def examples():
    x = np.array([[3.0, 1.0], [2.0, 4.0]], np.float32)
    array = df.asarray(x, device="cpu")
    out_of_memory = importlib.import_module("detfuse._torch_memory").OutOfMemoryError
    later = {"aminmax": df.aminmax(x)} if hasattr(df, "aminmax") else {}
    return dict(public_names(), **later) | {
        "fused": df.fuse(np.square, checks="deferred"),
        "decorator": df.fuse(padded=True),
        "method": df.Tensor.permute,
        "dtype": df.float16,
        "array": array,
        "device": array.device,
        "max": df.max(x, 0),
        "batched_suppress": df.batched_suppress(1, 2, lambda row, i, j: i < j),
        "detections": df.ops.Detections(1, 2, 3, 4),
        "stats": df.Stats(1, 2, 3),
        "error": raised_by(df.gather, x, 0, np.array([[2, 0]])),
        "out of memory": out_of_memory("no room"),
        "recorded": raised_by(df.neg.explain, torch.ones(1, device="meta")),
        "report": df.torch.Report({"rpn": "fused"}, {"head": "left"}),
    }


def state_of(item):
    if isinstance(item, df.Fused):
        return item.__wrapped__, item._checks
    return getattr(item, "keywords", None) or repr(item)


@pytest.fixture(scope="module")
def current():
    return examples()


def stored_by(version):
    return pickle.loads((SAVED / f"{version}.pickle").read_bytes())


@pytest.mark.parametrize("version", ["first_release", "private_paths"])
def test_what_an_earlier_version_pickled_loads(current, version):
    stored = stored_by(version)
    assert {"detfuse.ops.nms", "detfuse.zeros", "detfuse.Fused", "array"} <= stored.keys()
    for name, data in stored.items():
        loaded = pickle.loads(data)
        if name.startswith("detfuse."):
            assert loaded is current[name], name
        else:
            assert type(loaded) is type(current[name]), name
            assert state_of(loaded) == state_of(current[name]), name


def test_new_pickles_name_public_modules_or_those_that_older_pickles_name(current):
    def modules_in(data):
        texts = (text for _, text, _ in pickletools.genops(data) if isinstance(text, str))
        return {text for text in texts if text.partition(".")[0] == "detfuse"}

    stored = stored_by("private_paths")
    for name, item in current.items():
        data = pickle.dumps(item)
        assert type(pickle.loads(data)) is type(item), name
        if name in NOT_EXPORTED:
            assert modules_in(data) == modules_in(stored[name]), name
        else:
            # An array has its device.
            others = {"detfuse.errors", "detfuse._core"} | modules_in(stored["device"])
            assert modules_in(data) <= {*MODULES, *others}, name


def test_the_annotations_of_public_classes_can_still_be_evaluated():
    assert typing.get_type_hints(df.Padded)["outputs"] is typing.Any
    assert list(typing.get_type_hints(df.ops.Detections)) == list(df.ops.Detections._fields)


if __name__ == "__main__":
    sys.stdout.buffer.write(pickle.dumps({k: pickle.dumps(x) for k, x in examples().items()}))
