"""The linter of the source's layout, on small made-up trees. `./dev lint` runs it on ours."""

import pytest

from tools import check_structure

LAYERS = {"low": "core cpu|cuda .", "high": "ops/tensor ."}
HEADERS = [
    "low/core/a.h",
    "low/cpu/a.h",
    "low/cuda/a.h",
    "low/a.h",
    "high/ops/tensor/a.h",
    "tests/a.h",
]


def problems(files):
    return check_structure.problems(dict.fromkeys(HEADERS, "") | files, LAYERS)


@pytest.mark.parametrize(
    "path, line",
    [
        ("low/core/b.cpp", '#include "low/core/a.h"'),
        ("low/cuda/b.cpp", '#include "low/core/a.h"'),
        ("high/ops/tensor/b.h", '#include "low/a.h"'),
        ("low/core/b.cpp", "#include <vector>"),
        ("low/core/b.cpp", '// #include "low/a.h"'),
        ("tests/b.cpp", '#include "high/ops/tensor/a.h"'),
    ],
)
def test_a_file_may_include_its_own_folder_and_earlier_ones(path, line):
    assert problems({path: line}) == []


@pytest.mark.parametrize(
    "path, spelling, header",
    [
        ("low/core/b.cpp", '"low/a.h"', "low/a.h"),
        ("low/core/b.h", "<low/cpu/a.h>", "low/cpu/a.h"),
        ("low/core/b.h", '"../a.h"', "low/a.h"),
        ("low/b.cpp", '"high/ops/tensor/a.h"', "high/ops/tensor/a.h"),
        ("low/cpu/b.cpp", '"low/cuda/a.h"', "low/cuda/a.h"),
        ("low/cuda/b.cpp", '"low/cpu/a.h"', "low/cpu/a.h"),
        ("high/b.cpp", '"tests/a.h"', "tests/a.h"),
    ],
)
def test_an_include_against_the_order_is_reported_with_its_line(path, spelling, header):
    [found] = problems({path: f"/* Two\n   lines. */\n#include {spelling}\n"})
    assert found.startswith(f"{path}:3: includes {header}, but")


def test_a_folder_must_be_in_the_table():
    [found] = problems({"low/core/extra/b.h": ""})
    assert found.startswith("low/core/extra/ is not in the table")


def test_a_folder_of_source_holds_thirty_files_at_most():
    scripts = {f"benchmarks/{number}.py": "" for number in range(30)}
    assert problems(scripts | {f"docs/{number}.md": "" for number in range(31)}) == []
    assert problems(scripts | {"benchmarks/data.json": ""}) == [
        "benchmarks/ has 31 files, and may have 30"
    ]


@pytest.mark.parametrize(
    "branch",
    [
        "if (target.is_cuda()) f();",
        "if (device.kind == Device::Kind::Cuda) f();",
        "if (Device::cpu() != device) f();",
        "case Kind::Cpu: break;",
        "if (target.sm != 0) f();",
        "if (type == kDLCUDA) f();",
    ],
)
def test_ten_branches_on_the_back_end_may_lie_outside_its_folders(branch):
    allowed = {
        "low/core/b.cpp": f"{branch}\n" * 10 + f"// {branch}",
        "low/core/b.h": "bool is_cuda() const { return sm != 0; }",
        "low/cuda/b.cpp": branch,
        "tests/b.cpp": branch,
    }
    assert problems(allowed) == []
    [found] = problems(allowed | {"high/b.cpp": branch})
    assert found.startswith("11 branches") and f"high/b.cpp:1: {branch}" in found
