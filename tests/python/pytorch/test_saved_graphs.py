"""Graphs that earlier versions saved, and records that are damaged."""

import base64
import json
import zlib

import pytest
import torch
from torch.utils._pytree import tree_leaves

import detfuse as df
from saved_graphs import FOLDER, calls, record_of, tensors_of
from support.lane_head import PlainLaneHead, frame
from support.oracle import assert_matches, randn, run_python

RECORDS = json.loads((FOLDER / "records.json").read_text())

LOAD = """
    import sys
    from pathlib import Path
    import detfuse
    import torch
    from torch.jit._serialization import load

    folder, scratch = map(Path, sys.argv[1:])
    features = torch.load(scratch / "frame")
    graphs = [load(path) for path in folder.glob("*.pt")]
    graphs += [torch.export.load(path).module() for path in folder.glob("*.pt2")]
    torch.save([graph(features) for graph in graphs], scratch / "results")
"""


def test_saved_graphs_run_in_a_process_that_has_only_imported_detfuse(tmp_path):
    """Each was recorded for a frame with no lanes."""
    torch.save(frame(0), tmp_path / "frame")
    run_python(LOAD, FOLDER, tmp_path)
    expected = PlainLaneHead()(frame(0))
    assert len(expected[0]) > 0
    assert_matches(torch.load(tmp_path / "results"), [expected] * 4, 1e-4)


@pytest.mark.parametrize("name", calls())
def test_a_saved_record_gives_what_its_function_does_today(name):
    function, arguments = calls()[name]
    record, integers, reals = RECORDS[name]
    results = torch.ops.detfuse.fused(record, tensors_of(arguments), integers, reals)
    assert_matches(results, tree_leaves(df.fuse(function)(*arguments)), 0)


def packed(text):
    return "v1:f:" + base64.b64encode(zlib.compress(text.encode())).decode()


def edited(record, old, new):
    text = zlib.decompress(base64.b64decode(record.split(":")[2])).decode()
    assert old in text
    return packed(text.replace(old, new))


DAMAGE = {
    "empty": lambda record: "",
    "cut short": lambda record: record[:-8],
    "one letter": lambda record: record[:40] + "AB"[record[40] == "A"] + record[41:],
    "no version": lambda record: record[2:],
    "not an object": lambda record: packed("[]"),
    "nested deeply": lambda record: packed("[" * 100_000),
    "too long": lambda record: packed(" " * 2**26 + "{}"),
    "unknown op": lambda record: edited(record, '"exp"', '"os.getcwd"'),
    "unknown step": lambda record: edited(record, '"apply"', '"import"'),
    "unknown type": lambda record: edited(record, '"float64"', '"float8"'),
    "unknown value": lambda record: edited(record, '"exp",[{"value":0}', '"exp",[{"value":9}'),
    "more arguments": lambda record: edited(record, '"exp",[', '"exp",[1,'),
    "text for a tensor": lambda record: edited(record, '"exp",[{"value":0}', '"exp",["x"'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_record_is_refused(damage):
    record, *_ = record_of(lambda x: x.exp().double(), [randn(3)])
    with pytest.raises(df.ArgumentError, match="is damaged"):
        torch.ops.detfuse.fused(DAMAGE[damage](record), [randn(3)], [], [])


def test_a_record_of_a_later_format_or_for_other_arguments_is_refused():
    record, *_ = record_of(df.exp, [randn(3)])
    with pytest.raises(df.ArgumentError, match="saved by a newer detfuse: its format is v2"):
        torch.ops.detfuse.fused("v2:whatever:else:it holds", [randn(3)], [], [])
    with pytest.raises(df.ArgumentError, match=r"takes \[1, 0, 0\] tensors, integers and reals"):
        torch.ops.detfuse.fused(record, [randn(3)], [1], [])
    with pytest.raises(df.ShapeError, match="had 1 axes when it was recorded"):
        torch.ops.detfuse.fused(record, [randn(3, 1)], [], [])
    with pytest.raises(df.ArgumentError, match="positions"):
        torch.ops.detfuse.fused_backward(record, [randn(3)], [], [], [0], [randn(3)], [1])
