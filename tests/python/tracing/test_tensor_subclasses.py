"""Subclasses of `torch.Tensor` in a fused function, and the queries that need no data."""

import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

import detfuse as df

X = torch.tensor([[1.0, 2, 7, 9], [0, 3, 4, 5], [2, 2, 6, 8]])


class Plain(torch.Tensor):
    pass


def boxes(size=20):
    return tv_tensors.BoundingBoxes(X.double(), format="XYXY", canvas_size=(size, size + 4))


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, torch.Tensor):
        assert vars(found) == vars(expected)
        assert found.requires_grad == expected.requires_grad
        torch.testing.assert_close(*(x.as_subclass(torch.Tensor) for x in (found, expected)))
    else:
        assert found == expected


def check(function, *calls):
    fused = df.fuse(function)
    for arguments in calls:
        assert_same(fused(*arguments), function(*arguments))
    return fused


@pytest.mark.parametrize("make", [boxes, lambda: X.as_subclass(Plain), lambda: X])
def test_each_op_gives_the_class_that_eager_mode_does(make):
    def classes(x):
        made = [
            x.to(torch.float32), x.to(x.dtype), x.clone(), x.detach(), x.float(), x.double(), x + 1,
            x[0], x.T, x.mT, x.data, x.contiguous(), x.clone().add_(1), X.to(x), X + x, *x,
            torch.cat([x, x]), torch.as_tensor(x), torch.clone(x), torch.lgamma(x), x.max(0).values,
            x.new_zeros(2), torch.zeros_like(x), x.as_subclass(torch.Tensor),
            torch.autograd.Variable(x),
        ]  # fmt: skip
        return [type(item).__name__ for item in made], x, x.clone()

    check(classes, [make()])


def test_the_return_type_of_tv_tensors_is_guarded():
    def add(x):
        return x + 1

    fused = check(add, [boxes()])
    with tv_tensors.set_return_type("TVTensor"):
        assert_same(fused(boxes()), add(boxes()))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x,
        lambda x: x.clone(),
        lambda x: v2.functional.horizontal_flip(x.to(torch.float32)),
        lambda x: tv_tensors.wrap(x * 2, like=x),
        lambda x: tv_tensors.BoundingBoxes(x + 1, format="XYWH", canvas_size=tuple(x.shape)),
    ],
)
def test_boxes_keep_their_attributes(function):
    fused = check(function, [boxes(20)], [boxes(30)])
    count = fused.trace_count
    fused(boxes(30))
    assert fused.trace_count == count


def test_transforms_tell_images_boxes_and_masks_apart():
    transform = v2.Compose([v2.Resize((10, 12)), v2.CenterCrop(8), v2.Pad(1)])
    image = tv_tensors.Image(torch.rand(3, 20, 24))
    mask = torch.randint(9, (1, 20, 24), dtype=torch.uint8)
    check(lambda i, b, m: transform(i, b, tv_tensors.Mask(m)), [image, boxes(), mask])


def test_captured_boxes_are_followed():
    held = [boxes()]

    def flipped(x):
        return v2.functional.horizontal_flip(held[0]) + x, held[0]

    fused = check(flipped, [X])
    held[0] = tv_tensors.wrap(held[0] + 1, like=held[0])
    assert_same(fused(X), flipped(X))


def test_compiled_code_passes_the_subclass_on():
    fused = df.fuse(v2.functional.horizontal_flip)
    compiled = torch.compile(lambda x: fused(x), backend="eager")
    assert_same(compiled(boxes()), v2.functional.horizontal_flip(boxes()))


def test_a_gradient_passes_through_a_subclass():
    x = X.clone().requires_grad_()
    df.fuse(lambda x: tv_tensors.Image(x).clone())(x).sum().backward()
    assert torch.equal(x.grad, torch.ones_like(x))


def test_what_a_trace_would_skip_raises():
    class Summing(torch.Tensor):
        def sum(self):
            return 0

    def resized(x):
        x.canvas_size = (1, 1)
        return x

    for function, x, message in (
        (lambda x: (x + 1).sum(), X.as_subclass(Summing), "Summing overrides sum"),
        (resized, boxes(), "sets .canvas_size of its argument x"),
        (lambda x: torch.autograd.Variable(x, requires_grad=True) * 2, X, "require grad"),
    ):
        with pytest.raises(df.ArgumentError, match=message):
            df.fuse(function)(x)


def test_queries_that_need_no_data():
    def queries(x):
        kinds = x.type(), x.long().type(), (x > 0).type(), x.get_device()
        return x + 1, kinds, hasattr(x, "grad_fn"), x.is_leaf, torch.Tensor(x.shape[0]).shape[0]

    check(queries, [X], [X[:2]], [torch.nn.Parameter(X)])
    fused = check(lambda x: (x + 1, x.grad_fn is None), [torch.nn.Parameter(X)])
    with pytest.raises(df.ArgumentError, match="grad_fn"):
        fused(torch.nn.Parameter(X) * 2)


def test_variable_detaches():
    check(lambda x: torch.autograd.Variable(x * 2) + 1, [X], [torch.nn.Parameter(X)])


def test_a_module_may_be_moved_to_where_it_is():
    module = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)).eval()
    before = [*module.parameters(), *module.buffers()]

    def run(x):
        return module.to(x.device)(x)

    fused = check(run, [X], [X])
    assert fused.trace_count == 1
    fused(X).sum().backward()
    assert_same(fused(X), run(X))
    assert list(map(id, before)) == list(map(id, [*module.parameters(), *module.buffers()]))
    with pytest.raises(df.ArgumentError, match="assigns to a tensor"):
        df.fuse(lambda x: module.double()(x))(X.double())
