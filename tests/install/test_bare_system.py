"""The wheel in a minimal root of this distribution: Python, and no compiler, LLVM or toolkit."""

import os
import platform
import shutil
import subprocess
import sys

import pytest


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    if os.geteuid() != 0 or not shutil.which("debootstrap"):
        pytest.skip("needs debootstrap, and root")
    root = tmp_path_factory.mktemp("root")
    root.chmod(0o755)
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    mirrors = output_of("apt-get", "indextargets", "--format=$(REPO_URI)", f"Release: {release}")
    options = "--variant=minbase", "--include=python3"
    output_of("debootstrap", *options, release, root, mirrors.split()[0])
    assert not [*root.glob("usr/bin/*[cg]++*"), *root.rglob("*LLVM*"), *root.rglob("*nvrtc*")]
    yield root
    shutil.rmtree(root)


def install(root, requirement, folder):
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-compile"]
    output_of(*pip, "--target", root / folder, requirement)


def run(root, folder, script, libgomp=True):
    variables = {"PYTHONPATH": f"/{folder}", "HOME": "/root"}
    if libgomp:
        if not (root / "gomp").exists():
            output_of("apt-get", "download", "libgomp1", cwd=root / "tmp")
            output_of("dpkg-deb", "--extract", *root.glob("tmp/libgomp1*.deb"), root / "gomp")
        (library,) = root.glob("gomp/**/libgomp.so.1")
        variables["LD_LIBRARY_PATH"] = f"/{library.parent.relative_to(root)}"
    command = [shutil.which("chroot"), root, "/usr/bin/python3", "-c", script]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def plain(root, wheel):
    install(root, wheel, "plain")
    return "plain"


def test_a_missing_libgomp_is_named_with_its_command(root, plain):
    errors = run(root, plain, "import detfuse", libgomp=False).stderr
    assert "ImportError: detfuse needs GCC's OpenMP library" in errors
    assert "apt-get install libgomp1" in errors


def test_the_main_job_runs(root, plain, main_job):
    result = run(root, plain, main_job)
    assert (result.stderr, result.stdout.split()[-1:]) == ("", ["done"])


def test_without_an_extra_nvrtc_is_missed_and_named(root, plain):
    errors = run(root, plain, "import detfuse; detfuse.cuda.nvrtc_version()").stderr
    assert "DeviceError: NVRTC" in errors
    assert "pip install" in errors


@pytest.mark.parametrize("major", [12, 13])
def test_an_extra_s_nvrtc_compiles_the_main_job(root, wheel, main_job, major):
    install(root, f"{wheel}[cu{major}]", f"cu{major}")
    script = f"""{main_job}
kernels = crops.explain(photo, boxes, target="sm_90").kernels
cubins = [df.cuda.compile(kernel.source, "sm_90").cubin for kernel in kernels]
assert cubins and all(cubin.startswith(b"\\x7fELF") for cubin in cubins)
print(df.cuda.nvrtc_version())
"""
    result = run(root, f"cu{major}", script)
    assert result.stderr == ""
    assert result.stdout.split()[-1].startswith(f"{major}.")
