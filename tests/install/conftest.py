"""These tests install what `./dev wheel` left in dist/, or the checkout's last commit."""

import re
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def pytest_addoption(parser):
    parser.addoption(
        "--sweep",
        action="append",
        default=[],
        type=Path,
        help="the absolute path of a LiDAR .bin file, to use in place of the synthetic sweep",
    )


class Environment:
    """A new virtual environment, outside the checkout."""

    def __init__(self, folder):
        self.folder = folder
        self.python = folder / "env/bin/python"
        venv.create(folder / "env", symlinks=True)

    def install(self, *arguments, **options):
        pip = [sys.executable, "-m", "pip", "--python", self.python]
        subprocess.run([*pip, "install", "-q", "--no-compile", *arguments], check=True, **options)

    def run(self, script):
        """No program is on its PATH, and nothing else of our environment reaches it."""
        variables = {"PATH": "/nonexistent", "HOME": self.folder}
        command = [self.python, "-I", "-c", script]
        return subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True
        )


@pytest.fixture(scope="session")
def new_environment(tmp_path_factory):
    return lambda: Environment(tmp_path_factory.mktemp("user"))


@pytest.fixture(scope="session")
def checkout():
    return ROOT


@pytest.fixture(scope="session")
def wheel():
    (path,) = ROOT.glob("dist/detfuse-*.whl")
    return path


@pytest.fixture(scope="session")
def installed(new_environment, wheel):
    environment = new_environment()
    environment.install(wheel)
    return environment


@pytest.fixture(scope="session")
def main_job():
    """The README's example, and then a check of its values, with its last line "done"."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (example,) = (block for block in blocks if "def crops(" in block)
    return f"""{example}
photo[:] = 51, 102, 204
levels = crops(photo, boxes)
assert levels.shape == (1, 3, 7, 7)
assert np.allclose(levels, np.reshape([0.2, 0.4, 0.8], (3, 1, 1))), levels
print("done")
"""
