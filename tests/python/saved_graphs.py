"""What the files in saved/ hold. Run this to add those that are missing.

They stand for graphs that users have saved, so one that exists is never written again.
"""

import io
import json
import zipfile
from pathlib import Path

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit import _serialization as jit_files  # PyTorch 2.16 has no public name for these.
from torch.jit._trace import trace as jit_trace
from torch.utils._pytree import tree_leaves

import detfuse as df
from detfuse._tracing.tracer import apply
from support.lane_head import FusedLaneHead, LaneHead, frame
from support.op_samples import samples
from support.oracle import distinct, randint

FOLDER = Path(__file__).parent / "saved"
HEADS = {"lane_head": LaneHead, "fused_lane_head": FusedLaneHead}

UNARY = """
    neg abs sign square relu floor ceil round trunc reciprocal sqrt rsqrt exp expm1 log log2 log1p
    sin cos tan atan tanh sigmoid erf isnan isinf isfinite logical_not detach
"""
BINARY = """
    add sub mul div floor_divide remainder fmod minimum maximum eq ne lt le gt ge logical_and
    logical_or logical_xor atan2 pow with_gradient
"""
BITWISE = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"


def elementwise(x, rows):
    return (
        [getattr(df, name)(x) for name in UNARY.split()],
        [getattr(df, name)(x, x.flip(0) + 1) for name in BINARY.split()],
        [getattr(df, name)(rows, 2) for name in BITWISE.split()],
        [~rows, df.fma(x, x, 2), x.clamp(0.2, 0.7), x.where(x > 0.5, 3), x.masked_fill(x > 0.5, 2)],
        [x.double(), df.full_like(x, 2), df.grad(x * x, x)],
    )


def views(x, rows):
    n = x.shape[0]
    return (
        [x.T, x.transpose(0, 1), x.reshape(-1, 2), x.flatten(), x.unsqueeze(1).squeeze(1)],
        [x.expand(2, -1, -1), x.repeat(1, 2), df.meshgrid(rows, rows, indexing="ij")],
        [x.narrow(1, 1, 2), x.select(1, 2), x.unbind(1), x.split(3, 1), x.split([1, 3], 1)],
        [x.chunk(2, 1), df.cat([x, x], 1), df.stack([x, x], 1), x[None, 1:, ..., ::2], x[rows]],
        [df.full([n], 1.5), df.linspace(0, 1, n), df.arange(1, n, 2), df.tensor([[n, 2]])],
        [x * round(n / 2), x.gather(1, rows[:, None]), x.index_select(0, rows)],
        [x.take_along_dim(rows[:, None], 1), df.pad(x, (1, 0), value=2)],
        df.interpolate(x[None, None], size=(2, 5), mode="bilinear", align_corners=True),
        df.grid_sample(x[None, None], x.reshape(1, -1, 2, 2), "bilinear", "border", False),
    )


def reductions(x, rows):
    names = "sum mean any all amax amin argmax argmin max min softmax log_softmax cumsum"
    index = rows[:, None].expand(-1, 4)
    return (
        [getattr(df, name)(x, 1) for name in names.split()],
        [x.sort(1, True), x.argsort(0), x.topk(2, 1), rows.unique(), (x > 0.5).nonzero()],
        [x.masked_select(x > 0.5), x.scatter(0, index, x), x.scatter_reduce(0, index, x, "amax")],
        [x.index_add(0, rows, x), x.index_put((rows,), x, True)],
    )


def primitives(x, rows):
    def element(i):
        total = df.reduce(0, rows[i], lambda j: df.load([x, x * 2], (1, i, j), j < 2, 5), "max")
        return df.fold(0, 2, 0, lambda j, state: state * 2 + x[i, j]) + total.clamp(min=0)

    df.require(x.shape[1] > 1, "x needs two columns")
    return (
        df.compute(rows.shape, element) * df.length([x]) * df.item_size([x], 0, 1),
        df.suppress(rows.shape[0], lambda i, j: rows[i] == rows[j], limit=2),
        df.batched_suppress(3, 4, lambda row, i, j: x[row, i] > x[row, j], x > 0.1, 3),
    )


MORE_UNARY = """
    clone exp2 log10 asin acos frac logit deg2rad rad2deg nan_to_num silu gelu softplus leaky_relu
    elu hardtanh relu6 hardsigmoid hardswish mish logsigmoid tril triu diff prod count_nonzero
    aminmax var std var_mean vector_norm normalize
"""
MORE_BINARY = """
    hypot copysign cdist cosine_similarity linear l1_loss mse_loss smooth_l1_loss huber_loss kl_div
    binary_cross_entropy binary_cross_entropy_with_logits
"""


def compositions(x, rows):
    y = x.flip(0)
    return (
        [getattr(df, name)(x) for name in MORE_UNARY.split()],
        [getattr(df, name)(x, y) for name in MORE_BINARY.split()],
        [df.add(x, y, alpha=2), df.sub(x, y, alpha=2), df.round(x, decimals=1), df.lerp(x, y, 0.3)],
        [df.addcmul(x, x, y, value=2), df.addcdiv(x, x, y, value=2), df.logsumexp(x, 1)],
        [df.roll(x, 1, 1), df.repeat_interleave(x, 2, 0), df.searchsorted(x[0].cumsum(0), x)],
        [df.index_fill(x, 0, rows, 2), df.index_copy(x, 0, rows, y)],
    )


def layers(x, rows):
    image = x[None]
    return (
        [df.matmul(x, x.T), df.mm(x, x.T), df.bmm(image, x.T[None]), df.mv(x, x[0])],
        [df.dot(x[0], x[1]), df.outer(x[0], x[1]), df.cross(x, x * x, 0), df.einsum("ij,kj", x, x)],
        [
            df.max_pool2d(image, 2, 1, 1, return_indices=True),
            df.avg_pool1d(x, 3, 2, 1, True, False),
        ],
        [df.adaptive_max_pool2d(image, (2, None)), df.adaptive_avg_pool1d(x, 3)],
        [df.layer_norm(x, [4], x[0], x[1]), df.group_norm(x, 2), df.batch_norm(x, x[0], x[1])],
        [df.one_hot(rows, 4), df.embedding(rows, x, 1), df.pixel_shuffle(x[..., None, None], 2)],
        [df.nll_loss(x, rows, x[0]), df.cross_entropy(x, rows, label_smoothing=0.1)],
        df.affine_grid(image[:, :2, :3], (1, 1, 2, 3), True),
    )


def detectors(x, rows):
    """The ops that only accelerated models use."""
    boxes = df.cat([x[:, :2] * 3, x[:, 2:] * 3 + 4], 1)
    planes, sizes = x[None, :, :3].expand(3, -1, -1), df.tensor([[5, 6]])
    by_image = boxes[None], x[None, :, 0]
    return (
        apply("resize_images", [x[None]], sizes, (6, 7)),
        apply("crop_masks", [planes], boxes[None], rows[None], 2, False, sizes),
        apply("paste_soft_masks", planes, boxes, (6, 7)),
        apply("heatmap_peaks", planes[:, None], boxes),
        apply("filter_proposals_padded", *by_image, sizes, [3], 3, 2, 0.7, 0.0, 0.1),
        df.ops.batched_nms(*by_image, rows[None], 0.3),
    )


def calls():
    """By name, a function and its arguments. Between them they use every op."""
    arguments = distinct(3, 4), randint(0, 3, 3)
    functions = elementwise, views, reductions, primitives, compositions, layers, detectors
    found = {f.__name__: (f, arguments) for f in functions}
    for name, keywords in samples().items():
        if "." not in name:
            found[name] = lambda keywords, name=name: getattr(df.ops, name)(**keywords), [keywords]
    return found


def record_of(function, arguments):
    """The arguments of `detfuse::fused` for a call, without the tensors."""
    fused = df.fuse(lambda *arguments: function(*arguments))
    graph = make_fx(lambda *_: fused(*arguments))(*tensors_of(arguments)).graph
    (node,) = graph.find_nodes(op="call_function", target=torch.ops.detfuse.fused.default)
    return node.args[0], list(node.args[2]), list(node.args[3])


def tensors_of(arguments):
    return [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]


def save_traced(module, path):
    """Without the debugging files, which quote the paths of this checkout."""
    whole = io.BytesIO()
    jit_files.save(jit_trace(module, frame(-9)), whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):
                target.writestr(name, source.read(name))


def save_exported(module, path):
    program = torch.export.export(module, (frame(-9),))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, path)


def save_onnx(module, path):
    program = torch.onnx.export(module.eval(), (frame(-9),), dynamo=True)
    for node in program.model.graph:
        node.metadata_props.clear()
    program.save(path)


def main():
    for name, head in HEADS.items():
        for suffix, save in ((".pt", save_traced), (".pt2", save_exported), (".onnx", save_onnx)):
            if not (FOLDER / (name + suffix)).exists():
                save(head(), FOLDER / (name + suffix))
    path = FOLDER / "records.json"
    records = json.loads(path.read_text()) if path.exists() else {}
    records |= {name: record_of(*call) for name, call in calls().items() if name not in records}
    lines = (f"{json.dumps(name)}: {json.dumps(record)}" for name, record in records.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
