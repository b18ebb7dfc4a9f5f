import io
import re
import subprocess
import sys
import zipfile

import pytest
from elftools.elf.elffile import ELFFile


@pytest.fixture(scope="module")
def environment(new_environment, wheel):
    environment = new_environment()
    environment.install(wheel)
    return environment


def test_it_runs_the_main_job_with_no_other_program(environment, main_job):
    result = environment.run(main_job)
    assert (result.stderr, result.stdout.split()[-1:]) == ("", ["done"])


def test_it_brings_only_numpy_and_names_the_backend(environment):
    script = """
import importlib.metadata as metadata, detfuse
print(*sorted(package.name for package in metadata.distributions()))
print(*(entry.name for entry in metadata.entry_points(group="torch_dynamo_backends")))
print(metadata.version("detfuse") == detfuse.__version__)
"""
    assert environment.run(script).stdout.splitlines() == ["detfuse numpy", "detfuse", "True"]


def test_a_user_s_program_type_checks_without_pytorch_or_jax(environment, checkout):
    program = checkout / "tests/python/support/programs/typed_program.py"
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", environment.python]
    subprocess.run([*mypy, program], cwd=environment.folder, check=True)


def test_it_holds_the_whole_package_with_its_types_and_no_more(wheel, checkout):
    sources = checkout / "python"
    expected = {
        str(path.relative_to(sources))
        for pattern in ("*.py", "*.pyi", "py.typed")
        for path in (sources / "detfuse").rglob(pattern)
    }
    built = re.compile(r"/$|^detfuse/_core\..*so$|^detfuse\.libs/|\.dist-info/")
    assert {
        name for name in zipfile.ZipFile(wheel).namelist() if not built.search(name)
    } == expected
    assert "manylinux" in wheel.name


def test_it_needs_only_the_system_s_basic_libraries_and_exports_no_llvm(wheel):
    archive = zipfile.ZipFile(wheel)
    libraries = {
        name.rpartition("/")[2]: ELFFile(io.BytesIO(archive.read(name)))
        for name in archive.namelist()
        if re.search(r"\.so(\.|$)", name)
    }
    needed = {
        tag.needed
        for library in libraries.values()
        for tag in library.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
    }
    basic = re.compile(r"ld-linux|lib(c|dl|gcc_s|gomp|m|pthread|rt|stdc\+\+|z)\.so")
    assert [name for name in needed - libraries.keys() if not basic.match(name)] == []
    assert "libgomp.so.1" in needed
    assert [name for name in libraries if "gomp" in name] == []

    (module,) = (library for name, library in libraries.items() if name.startswith("_core"))
    symbols = [symbol.name for symbol in module.get_section_by_name(".dynsym").iter_symbols()]
    assert "PyInit__core" in symbols
    assert [name for name in symbols if "llvm" in name.lower()] == []
