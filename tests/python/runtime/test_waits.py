"""Padded calls, deferred checks, and how often a call waits for the GPU."""

import pickle

import pytest
import torch

import detfuse as df
from benchmarks.cuda_model import driver_double
from benchmarks.workloads import proposals, proposals_inputs
from support.oracle import assert_matches, put

X, GOOD, BAD = torch.tensor([3.0, -1, 4, -1, 5]), torch.tensor([4, 0]), torch.tensor([0, 7])


@df.fuse(padded=True)
def positives(x, index):
    where = (x > 0).nonzero()[:, 0]
    return {"kept": (x[where], where), "taken": x[index], "count": where.shape[0]}


@df.fuse(checks="deferred")
def take(x, index):
    return x[index]


def waits_of(function, *arguments):
    function(*arguments)
    return driver_double.count(lambda: function(*arguments)).host_waits


def test_a_padded_call_gives_outputs_at_capacity_with_their_lengths(device):
    outputs, lengths, status = result = positives(*put(device, (X, GOOD)))
    assert [x.tolist() for x in outputs["kept"]] == [[3, 4, 5, 0, 0], [0, 2, 4, -1, -1]]
    assert [x.item() for x in lengths["kept"]] == [3, 3]
    assert (outputs["taken"].tolist(), lengths["taken"]) == ([5, 3], None)
    assert (outputs["count"].item(), status.item()) == (3, 0)
    assert all(x.device == device for x in (status, outputs["count"], *lengths["kept"]))
    result.check()


def test_a_padded_call_reports_a_failed_check_in_its_status(device):
    failed, fine = (positives(*put(device, (X, index))) for index in (BAD, GOOD))
    assert failed.status.item() != 0
    fine.check()
    with pytest.raises(df.BoundsError, match=r"index\[1\] is 7"):
        failed.check()


def test_each_axis_from_data_has_a_length_in_the_arguments_library():
    outputs, lengths, status = df.fuse(lambda x: x[x > 0, None] * x[x < 0], padded=True)(X)
    expected = torch.zeros(5, 5)
    expected[:3, :2] = X[X > 0, None] * X[X < 0]
    assert_matches((outputs, lengths, status), (expected, *torch.tensor([3, 2, 0])))
    assert all(isinstance(x, torch.Tensor) for x in (outputs, *lengths, status))


def test_an_op_can_be_padded_and_explained():
    padded = df.fuse(df.nonzero, padded=True)
    assert padded(X > 3).outputs[:, 0].tolist() == [2, 4, -1, -1, -1]
    assert df.nonzero(X > 3)[:, 0].tolist() == [2, 4]
    (length,) = df.explain(padded, X > 3, target="sm_90").lengths
    assert "at most 5, never read" in length
    assert "when the call returns" in df.explain(df.nonzero, X > 3, target="sm_90").lengths[0]


def test_options_hold_for_methods_and_survive_pickling():
    class Filter:
        @df.fuse(padded=True)
        def __call__(self, x):
            return x[x > 3]

    assert Filter()(X).lengths == 2
    assert pickle.loads(pickle.dumps(df.fuse(abs, padded=True)))(X).status == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: df.fuse(abs, checks="never"), "'never'"),
        (lambda: df.fuse(abs, padded=True, checks="deferred"), "status"),
        (lambda: df.fuse(lambda x: positives(x, GOOD))(X), "pad the outer function"),
    ],
    ids=["unknown", "both", "nested"],
)
def test_options_that_cannot_hold_are_refused(call, message):
    with pytest.raises(df.ArgumentError, match=message):
        call()


@pytest.mark.parametrize(
    "wait", [lambda _: df.synchronize(), lambda result: result.numpy()], ids=["synchronize", "copy"]
)
def test_a_deferred_check_raises_once_at_the_next_wait(cuda, wait):
    earlier = take(*put(cuda, (X, GOOD)))
    result = take(*put(cuda, (X, BAD)))
    with pytest.raises(df.BoundsError, match=r"index\[1\] is 7"):
        wait(result)
    df.synchronize()
    assert earlier.tolist() == [5, 3]


def test_the_cpu_has_no_wait_to_defer_a_check_to():
    with pytest.raises(df.BoundsError):
        take(X, BAD)


@pytest.mark.double
def test_a_deferred_check_costs_no_wait(cuda):
    arguments = put(cuda, (X, GOOD))
    assert waits_of(df.fuse(lambda x, index: x[index]), *arguments) == 1
    assert waits_of(take, *arguments) == 0
    df.synchronize()


@pytest.mark.double
def test_proposals_wait_once_and_padded_ones_never(cuda):
    arguments = put(cuda, list(map(torch.from_numpy, proposals_inputs(2, 12, 17))))
    plain, padded = df.fuse(proposals), df.fuse(proposals, padded=True)
    assert (waits_of(plain, *arguments), waits_of(padded, *arguments)) == (1, 0)

    (boxes, _, counts), (length, _, _), _ = padded(*arguments)
    expected = plain(*arguments)
    assert (boxes.numpy()[: int(length)] == expected.boxes.numpy()).all()
    assert not boxes.numpy()[int(length) :].any()
    assert counts.tolist() == expected.counts.tolist()


def test_a_padded_call_replays_in_pytorch_s_cuda_graph(gpu):
    x, index, graph = X.to(gpu), BAD.to(gpu), torch.cuda.CUDAGraph()
    positives(x, index)
    with torch.cuda.graph(graph):
        result = positives(x, index)
    graph.replay()
    with pytest.raises(df.BoundsError):
        result.check()

    x.neg_()
    index.copy_(GOOD)
    graph.replay()
    result.check()
    assert result.outputs["kept"][0].tolist() == [1, 1, 0, 0, 0]
    assert result.lengths["kept"][0].item() == 2
