"""pip builds from source. Each build takes minutes unless ccache has its files."""

import os
import subprocess
import sys

import pytest


@pytest.fixture
def cached_build(tmp_path):
    """With these, the ccache that ./dev sets up sees the same paths wherever pip unpacks."""
    settings = {"TMPDIR": tmp_path, "CCACHE_BASEDIR": tmp_path, "SKBUILD_BUILD_DIR": "build"}
    return {"env": os.environ | settings, "cwd": tmp_path}


def test_pip_installs_the_last_commit_from_git(new_environment, checkout, cached_build, main_job):
    environment = new_environment()
    environment.install(f"git+{checkout.as_uri()}", **cached_build)
    result = environment.run(main_job)
    assert (result.stderr, result.stdout.split()[-1:]) == ("", ["done"])


def test_the_sdist_holds_all_that_a_build_needs(new_environment, checkout, cached_build, main_job):
    (sdist,) = checkout.glob("dist/detfuse-*.tar.gz")
    pip = [sys.executable, "-m", "pip", "wheel", "-q", "--no-cache-dir", "--no-deps"]
    subprocess.run([*pip, "--no-build-isolation", sdist], check=True, **cached_build)
    environment = new_environment()
    environment.install(*cached_build["cwd"].glob("*.whl"))
    result = environment.run(main_job)
    assert (result.stderr, result.stdout.split()[-1:]) == ("", ["done"])
