"""The lines that random functions are made of. `blanks.py` fills in what stands in braces.

A line that starts with `*` means the same for NumPy's arrays. One with `!` is for those alone.
"""

VIEWS = """
*{v} = {a}[{subscript}]
*{v} = {a}[{subscript}]
*{v} = {a}.reshape(-1)
*{v} = {a}.reshape({a}.shape[0], math.prod({a}.shape[1:]))
*{v} = {a}.reshape({a}.shape[::-1])
*{v} = {a}.flatten()
*{v} = {a}[: {size}]
*{v} = +{a}
!{v} = {a}.T
{v} = {a}.select({d}, {i})
{v} = {a}.narrow({d}, {a}.shape[{d}] // 2, ({a}.shape[{d}] + 1) // 2)
{v} = {a}.permute({order})
{v} = {a}.transpose({d}, {e})
{v} = {a}.movedim({d}, {e})
{v} = {a}.view(-1)
{v} = {a}.view(*{a}.shape, 1)
{v} = {a}.flatten(1)
{v} = {a}.flatten(0, -2)
{v} = {a}.unflatten({d}, (1, -1))
{v} = {a}.contiguous()
{v} = {a}.transpose({d}, {e}).contiguous()
{v} = {a}.contiguous(memory_format=torch.channels_last)
{v} = {a}.unsqueeze({d})
{v} = {a}.squeeze({d})
{v} = {a}.unbind({d})[{i}]
{v}, {u} = {a}.chunk(2, {d})
{v} = {a}.split(2, {d})[{i}]
{v}, {u} = {a}.split([1, {a}.shape[{d}] - 1], {d})
{v} = {a}.expand(2, *{a}.shape)
{v} = {b}.expand_as({a})
{v} = {a}.detach()
{v} = {a}.data
{v} = {a}.to({dtype})
{v} = {a}.diagonal(0, {d}, {e})
{v} = {a}[None].mT
{v} = {a}.ravel()
{v} = {a}.squeeze()
{v} = {a}.type_as({b})
{v} = {a}.to(memory_format=torch.contiguous_format)
{v} = {a}[torch.tensor({i})]
{v} = torch.as_tensor({a})
{v} = torch.atleast_2d({a})
{v} = torch.einsum("i...->...i", {a})
{v}, {u} = {a}.tensor_split(2, {d})
{v}, {u} = torch.broadcast_tensors({a}, {b})
{v}, {u} = torch.meshgrid({a}.flatten(), {b}.flatten()[:2], indexing="ij")
"""

VALUES = """
*{v} = {a} * {number}
*{v} = {a} + {number}
*{v} = {a} - {b}
*{v} = {a} * {b}
*{v} = abs({a})
*{v} = {a}.sum({d})
*{v} = {a}[None].cumsum(-1)
{v} = {a}.cumsum({d})
*{v} = {a}[{mask}]
*{v} = {a}[{rows}]
*{v} = {a}[{a}.reshape({a}.shape[0], math.prod({a}.shape[1:])).sum(1) > 0.3]
{v} = {a}.clone()
{v} = {a}.relu()
{v} = {a}.flip({d})
{v} = {a}.amax({d}, keepdim=True)
{v} = {a}.sort(dim={d}, stable=True).values
{v} = {a}.masked_fill({mask}, {number})
{v} = {a}.new_zeros({a}.shape)
{v} = {a}.long()
{v} = {a}[({a}.flatten() > 0.3).nonzero()[:, 0] % {a}.shape[0]]
{v} = torch.where({mask}, {a}, {b})
{v} = torch.where({b}.sum() > 0.3, {a}, 0)
{v} = {a}.sum().expand({a}.shape)
{v} = torch.cat([{a}, {a} * 2], {d})
{v} = torch.stack([{a}, {a} + {b}], {d})
{v} = torch.ones_like({a})
{v} = torch.arange({size}) * 1.0
{v} = F.pad({a}, (1, n))
{v} = {a} @ {a}.mT
{v} = {a}.roll({size}, {d})
{v} = {a}.repeat_interleave(2, {d})
{v} = {a}.detach().unique()
{v} = {a}.flatten().detach().topk(min({a}.numel(), 2)).values
{v} = torch.full(({size}, 2), {number})
{v} = torch.tensor([{size}, {number}])
{v} = torch.add({a}.detach(), {b}.detach(), out={a}.new_empty(0))
{v} = copy.deepcopy({a}.detach() * 2)
"""

CAPTURED = """
*{v} = {a} * gain + shift
*{v} = {a} + sum(steps) * options["scale"]
!{v} = {a} + lookup[: int({a}.shape[-1])]
!{v} = {a} * (lookup[:1] * 2)
{v} = {a} * torch.from_numpy(lookup)[: {a}.shape[-1]]
{v} = {a} + table[: {a}.shape[-1]]
{v} = table[: {size}]
{v} = {a} * (bias + 1)
{v} = {a} - net.offset
{v} = net({a})
{v} = net.weight[: {size}] * 2
"""

LIBRARY_CALLS = """
{v} = {a}.clamp(-2, 2).cumprod({d})
{v} = {a}.cummax({d}).values
{v}, {u} = torch.cummin({a}, {d})
{v} = F.conv2d({a}.float(), net.kernel[:, : {a}.shape[-3]], padding=1)
{v} = F.conv1d({a}.float()[:, None], net.kernel[:, :1, 0], padding=1)
{v} = torch.unique_consecutive({a}.detach())
{v} = (torch.rand_like({a}) * 4).floor()
{v} = {a} + torch.randint(0, 4, {a}.shape)
{v} = F.dropout({a}, 0.5, net.training)
{v} = Reversed.apply({a})
{v}, {u} = Scaled.apply({a}, {number})
{v} = Doubled.apply({a} + 1)
{v} = {a}.rot90(1, (0, -1))
{v} = {a}[torch.randperm({a}.shape[0])]
{v} = (torch.rand({size}, generator=source) * 4).floor()
"""

WRITES = """
*{w} += {operand}
*{w} *= {operand}
*{w}[{subscript}] = {number}
*{w}[{subscript}] -= {number}
*{w}[{subscript}] = ({w} * 2 + {b})[{subscript}]
*{w}[{mask}] = {number}
*{w}[{mask}] *= 2
*{w}[{rows}] = {number}
*{w}[{rows}] += 1
*{w}.reshape(-1)[{i}] = {number}
{w}.sub_({operand}).neg_()
{w}.clamp_(min=-0.5)
{w}.copy_({b} + 1)
{w}.zero_()
{w}.fill_({b}.sum())
{w}[{mask}] = ({w} + {b})[{mask}]
{w}.index_fill_({d}, torch.tensor([0]), {number})
{w}.scatter_({d}, torch.zeros_like({w}.narrow({d}, 0, 1)).long(), {number})
{w}.squeeze_({d})
{w}.requires_grad_(False)
Doubled.apply({w})
F.dropout({w}, 0.5, net.training, inplace=True)
*for row in {w}: row += {number}
{w}.masked_fill_({mask}, {number})
{w}.index_add_(0, torch.tensor([0, 0]), {w}[[0, -1]])
{w}.contiguous().mul_(2)
{w}.detach().add_({operand})
{w}.data.mul_(2)
{w}.detach_()
{w}.unsqueeze_({d})
{w}.transpose_({d}, {e})
{w}.clamp_(-2, 2).cumprod_({d})
{w}.random_(0, 4)
F.relu({w}, inplace=True)
torch.add({w}.detach() * 2, {b}.detach(), out={w}.detach())
torch.mul({b}.expand_as({w}) + 1, 2, out={w})
"""

EFFECTS = """
*notes["calls"] += 1
*notes["log"].append(int({size}))
*{v} = {a} + notes["calls"]
*{v} = {a} * random.randint(1, 4)
source.manual_seed(n)
*{v} = {a} + int(np.random.randint(4))
"""

BLOCKS = """
*if {condition}:
*if {condition}:
*for _ in range({small}):
with torch.no_grad():
with torch.no_grad():
with torch.enable_grad():
with torch.inference_mode():
with torch.set_grad_enabled(flag):
"""

CONDITIONS = """
*{a}.shape[{d}] > 2
*{a}.shape[{d}] == {a}.shape[{e}]
*{size} % 2
*len({a}) <= n
*flag
*gain > 2
*options["mode"] == "a"
*len(steps) > 2
*lookup[0] > 0
{a}.numel() == 0
{a}.is_contiguous()
x.requires_grad
net.training
table[0] > 0
torch.is_grad_enabled()
"""

NUMBERS = """
*2
*-1
*3
*0.5
*n
*gain
*shift
*count
*steps[-1]
*{size}
*({size} / 2)
net.gain
float(net.offset)
"""

SIZES = """
*{a}.shape[{d}]
*({a}.shape[{d}] // 2 + count)
*(({a}.shape[{d}] - 3) % 4)
*min({a}.shape[{d}], n)
*abs({a}.shape[{d}] * 2 - {a}.shape[{e}])
*math.ceil({a}.shape[{d}] / 2)
*(n + 1)
"""

CHANGES = {
    "gain": ["gain += 1", "gain = 3", "gain = np.float32(4)"],
    "shift": ["shift -= 1.5"],
    "count": ["count += 1"],
    "flag": ["flag = not flag"],
    "steps": ["steps.append(3)", "steps[-1] += 1"],
    "options": ['options["scale"] += 1', 'options["mode"] += "b"'],
    "table": [
        "table = tensor((70,), {seed}, 'sliced', grad=True)",
        "table.detach().sub_(3).neg_()",
    ],
    "lookup": ["lookup = array((64,), {seed})", "lookup[:] = 1 - lookup"],
    "source": ["source.manual_seed({seed})", "source = torch.Generator().manual_seed({seed})"],
    "bias": ["bias = tensor((), {seed})", "bias.data.add_(1)"],
    "net": [
        "net.train(not net.training)",
        "net.eval(); net.activation = torch.nn.Identity()",
        "net.gain += 1",
        "net.offset += 1",
        "net.offset = tensor((1,), {seed})",
        "net.weight = parameter((64,), {seed})",
        "net.weight.data = tensor((64,), {seed}); net.kernel.data.neg_()",
        "net.requires_grad_(False)",
        "net.register_forward_hook(lambda module, args, result: result + 1)",
    ],
}
"""For each name that a function may read: what may happen to it between two calls."""


def lines_of(text, for_numpy):
    lines = text.strip().splitlines()
    return [x.lstrip("*!") for x in lines if (x[0] in "*!" if for_numpy else x[0] != "!")]
