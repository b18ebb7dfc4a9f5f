"""What a plan says, its picture and table, and the dump of the compiler's stages."""

import base64
import inspect
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import detfuse as df
from benchmarks.small_runs import SMALL_SIZES
from benchmarks.workloads import WORKLOADS

each_target = pytest.mark.parametrize("target", ["cpu", "sm_90"])
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")

TABLE, ROWS = np.ones((100, 8), np.float32), np.zeros(30, np.int64)
HOSTILE = '<script>"a" & \\N\\ {b|c}</script>\n\x1b[2J é/../..'


def running_totals(table, rows):
    picked = table[rows].exp()
    return picked.cumsum(0)


def plan_named(name):
    def function(inputs):
        return df.compute((2,), lambda i: inputs[name][inputs["at"][i]], name=name)

    function.__name__ = name
    return df.explain(function, {name: TABLE[0], "at": ROWS})


def text_in(markup):
    return "".join(ElementTree.fromstring(markup).itertext())


@each_target
def test_a_kernel_has_its_ops_lines_name_and_memory(target):
    def scaled(x):
        return (x * 2).exp()

    plan = df.explain(scaled, TABLE, target=target)
    (kernel,) = plan.kernels
    assert (kernel.name, kernel.ops) == ("df_mul_exp", ["mul", "exp"])
    assert kernel.name in kernel.source
    assert kernel.lines == ((__file__, inspect.getsourcelines(scaled)[1] + 1, "scaled"),)
    assert (kernel.input_bytes, kernel.output_bytes) == (TABLE.nbytes, TABLE.nbytes)
    assert [(b.name, b.kind, b.dtype, b.shape) for b in plan.buffers] == [
        ("x", "input", "float32", (100, 8)),
        ("output 0", "output", "float32", (100, 8)),
    ]


@each_target
@pytest.mark.parametrize(("clamped", "guarded"), [(False, True), (True, False)])
def test_an_access_is_guarded_unless_its_index_is_proved(target, clamped, guarded):
    def look_up(table, rows):
        df.require(table.shape[0] > 0, "the table is empty")
        return table[rows.clamp(0, table.shape[0] - 1) if clamped else rows]

    plan = df.explain(look_up, TABLE, ROWS, target=target)
    accesses = {a.buffer: a.guarded for kernel in plan.kernels for a in kernel.accesses}
    assert (accesses["table"], accesses["rows"], accesses["output 0"]) == (guarded, False, False)
    assert len(plan.checks) == guarded
    assert re.search(
        rf"table +float32\[100, 8\] .* {'guarded' if guarded else 'proved'}", str(plan)
    )


@each_target
@pytest.mark.parametrize("name", ["pooler_train", "proposals", "pillars", "letterbox"])
def test_each_kernel_says_why_it_ends_and_reads_only_what_exists_by_then(name, target):
    workload = WORKLOADS[name]
    plan = workload.function.explain(*workload.inputs(**SMALL_SIZES[name]), target=target)
    assert len({buffer.name for buffer in plan.buffers}) == len(plan.buffers)
    assert len(set(plan.checks)) == len(plan.checks)
    ready = {buffer.name for buffer in plan.buffers if buffer.kind == "input"}
    for kernel in plan.kernels:
        assert all([kernel.ops, kernel.reason, kernel.schedule]), kernel.name
        assert {a.buffer for a in kernel.accesses if not a.writes} <= ready, kernel.name
        ready |= {a.buffer for a in kernel.accesses if a.writes}
    assert ready == {buffer.name for buffer in plan.buffers}


@needs_graphviz
def test_a_picture_has_each_kernel_and_an_arrow_for_each_buffer_that_it_uses(tmp_path):
    plan = df.explain(running_totals, TABLE, ROWS, target="sm_90")
    plan.draw(tmp_path / "plan.svg")
    picture = ElementTree.parse(tmp_path / "plan.svg").getroot()
    kinds = [group.get("class") for group in picture.iterfind(".//{*}g")]
    assert kinds.count("node") == len(plan.kernels) + len(plan.buffers)
    assert kinds.count("edge") == sum(len({a.buffer for a in k.accesses}) for k in plan.kernels)
    shown = "".join(picture.itertext())
    assert all(word in shown for word in ["guarded", *(kernel.name for kernel in plan.kernels)])


@needs_graphviz
@pytest.mark.parametrize(("suffix", "start"), [("PNG", b"\x89PNG"), ("pdf", b"%PDF")])
def test_a_picture_has_the_format_of_its_suffix(tmp_path, suffix, start):
    path = tmp_path / f"-my 'plan' $x.{suffix}"
    df.explain(df.exp, TABLE).draw(str(path))
    assert path.read_bytes().startswith(start)


def test_without_graphviz_there_is_the_source_the_table_and_advice(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    plan = df.explain(df.exp, TABLE)
    plan.draw(tmp_path / "plan.dot")
    assert (tmp_path / "plan.dot").read_text() == plan.to_dot()
    assert plan._repr_html_() == plan.to_html()
    (tmp_path / "old.svg").write_text("kept")
    with pytest.raises(FileNotFoundError, match="install graphviz"):
        plan.draw(tmp_path / "old.svg")
    with pytest.raises(df.ArgumentError, match=r"must end in \.svg"):
        plan.draw(tmp_path / "plan.txt")
    assert (tmp_path / "old.svg").read_text() == "kept"


@needs_graphviz
@pytest.mark.parametrize("name", [HOSTILE, " ", "x" * 100_000], ids=["markup", "blank", "long"])
def test_names_stay_text_in_a_notebook(name):
    plan = plan_named(name)
    page = ElementTree.fromstring(f"<div>{plan._repr_html_()}</div>")
    picture = base64.b64decode(page.find("img").get("src").partition(",")[2])
    assert page.find(".//script") is None
    assert ElementTree.fromstring(picture).find(".//{*}script") is None
    start = name[:20].strip()
    assert start in text_in(plan.to_html())
    assert start in text_in(picture)
    assert "\x1b" not in str(plan)


@each_target
def test_one_variable_dumps_each_stage_of_each_kernel(target, tmp_path, monkeypatch):
    monkeypatch.setenv("DETFUSE_DUMP", str(tmp_path / "new folder"))
    plan = df.explain(lambda x, rows: running_totals(x, rows).sort(0), TABLE, ROWS, target=target)
    (folder,) = (tmp_path / "new folder").iterdir()
    files = {path.name: path.read_text() for path in sorted(folder.iterdir())}
    stages = {re.match(r"\d_[a-z]+", name)[0] for name in files}
    assert sorted(stages) == [
        "1_program", "2_specialised", "3_fused", "4_scheduled", "5_lowered", "6_source",
    ]  # fmt: skip
    assert all(files.values())
    passes = {name.split(".")[1][3:] for name in files if name.count(".") == 2}
    assert {"translate", "remove_dead_code"} <= passes
    assert {kernel.source for kernel in plan.kernels if kernel.source} <= set(files.values())


def test_dumps_stay_in_their_folder_and_overwrite_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("DETFUSE_DUMP", str(tmp_path / "a" / "b"))
    for _ in range(2):
        plan_named("../../up")
    folders = {path.parent for path in tmp_path.rglob("*") if path.is_file()}
    assert folders == {tmp_path / "a" / "b" / f"______up.cpu.{n}" for n in (1, 2)}


def test_a_dump_that_cannot_be_written_says_so(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DETFUSE_DUMP", str(tmp_path / "file"))
    with pytest.raises(df.ArgumentError, match=r"DETFUSE_DUMP: cannot write .*file"):
        df.explain(running_totals, TABLE, ROWS)


def test_the_images_of_a_small_batch_are_gathered_one_after_another():
    def gathers(batch):
        def sample(x, grid):
            return df.grid_sample(x.reshape(batch, 3, 40, 40), grid.reshape(batch, 40, 40, 2))

        arguments = np.zeros(batch * 4800, np.float32), np.zeros(batch * 3200, np.float32)
        return df.explain(sample, *arguments).kernels[-1].source.count("gather")

    assert gathers(4) == gathers(9) > 0


def test_the_best_few_of_a_few_boxes_need_no_kernels_of_their_own():
    def areas(boxes):
        return (boxes[:, :5, 2:] - boxes[:, :5, :2]).prod(2)

    def source(count):
        return df.explain(areas, np.zeros((2, count, 4), np.float32)).kernels[-1].source

    assert source(5) == source(8) == source(100)
