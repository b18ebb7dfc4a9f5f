import io
import re
import subprocess
import sys
import zipfile

from elftools.elf.elffile import ELFFile


def test_it_runs_the_main_job_with_no_other_program(installed, main_job):
    result = installed.run(main_job)
    assert (result.stderr, result.stdout.split()[-1:]) == ("", ["done"])


def test_it_brings_only_numpy_and_names_the_backend(installed):
    script = """
import importlib.metadata as metadata, detfuse
print(*sorted(package.name for package in metadata.distributions()))
print(*(entry.name for entry in metadata.entry_points(group="torch_dynamo_backends")))
print(metadata.version("detfuse") == detfuse.__version__)
"""
    assert installed.run(script).stdout.splitlines() == ["detfuse numpy", "detfuse", "True"]


def test_a_user_s_program_type_checks_without_pytorch_or_jax(installed, checkout):
    program = checkout / "tests/python/support/programs/typed_program.py"
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", installed.python]
    subprocess.run([*mypy, program], cwd=installed.folder, check=True)


def test_it_holds_the_whole_package_with_its_types_and_no_more(wheel, checkout):
    sources = checkout / "python"
    expected = {
        str(path.relative_to(sources))
        for pattern in ("*.py", "*.pyi", "py.typed")
        for path in (sources / "detfuse").rglob(pattern)
    }
    expected |= {f"detfuse/lib/libdetfuse{host}.so" for host in ("", "_onnxruntime", "_torch")}
    expected |= {f"detfuse/lib/cmake/detfuse/detfuseConfig{x}.cmake" for x in ("", "Version")}
    built = re.compile(r"/$|^detfuse/(_core\..*so|include/.*\.h|lib/.*-.*\.so.*)$|\.dist-info/")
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
    others = [name for name in needed - libraries.keys() if not basic.match(name)]
    assert others == ["libtorch_cpu.so"], "which the host of libdetfuse_torch.so has"
    assert "libgomp.so.1" in needed
    assert [name for name in libraries if "gomp" in name] == []

    symbols = {
        symbol.name
        for library in libraries.values()
        for symbol in library.get_section_by_name(".dynsym").iter_symbols()
    }
    assert {"PyInit__core", "detfuse_call"} <= symbols
    # Some of detfuse's own functions take LLVM's containers.
    ours = re.compile(r"_Z(T[A-Z])?N[KOR]*7detfuse")
    assert [name for name in symbols if "llvm" in name.lower() and not ours.match(name)] == []


def test_it_holds_llvm_once(wheel):
    archive = zipfile.ZipFile(wheel)
    holders = [name for name in archive.namelist() if b"X86 DAG->DAG" in archive.read(name)]
    assert holders == ["detfuse/lib/libdetfuse.so"]
