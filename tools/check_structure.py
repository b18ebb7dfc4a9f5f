"""Checks how the source is laid out. `./dev lint` runs it, and it needs only git and Python."""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from posixpath import dirname, normpath

# Each layer's folders. A file may include only its own folder and those before it, in this layer
# or an earlier one. "." is the layer's top, and folders joined by "|" may not include each other.
LAYERS = {
    "ir": "support core analysis passes autodiff",
    "scheduler": "target analysis passes fusion kernel common cpu|cuda "
    "cuda/launches|cuda/sort|cuda/suppress .",
    "codegen": "loop_ir analysis|passes translate cpu|cuda .",
    "runtime": "support device memory cache cpu|cuda compile explain .",
    "csrc": "core detail ops/tensor ops/network detail/detection ops/detection table saved . c_api",
    "python/bindings": "support cuda .",
}
MAX_FILES = 30
MAX_BRANCHES = 10

CPP = (".h", ".cpp", ".cc", ".inc")
SOURCE = (*CPP, ".py", ".pyi", ".cmake")
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
BACK_END = r"(?:\w+::)*(?:Cuda|Cpu|kDLCUDA\w*|kDLCPU|Device::cpu)\b"
# The ways to ask which back end is in use. The line that defines such a question is no branch.
BRANCH = re.compile(
    r"\b(?:is|on)_(?:cuda|cpu|gpu|host)\b|\bcuda_\b"
    rf"|(?:[=!]=|\bcase)\s*{BACK_END}|\b{BACK_END}(?:\(\))?\s*[=!]="
    r"|\bsm\s*(?:[=!]=|>)\s*0\b|(?:\.|->)sm\s*\?"
)
DEFINITION = re.compile(r"\bbool (?:is|on)_(?:cuda|cpu|gpu|host)\(")

Files = Mapping[str, str]


def ranks_of(layers: Mapping[str, str]) -> dict[str, int]:
    """Each folder's place in the order. Folders that are joined by "|" have the same."""
    groups = [(layer, group) for layer, order in layers.items() for group in order.split()]
    return {
        normpath(f"{layer}/{folder}"): rank
        for rank, (layer, group) in enumerate(groups)
        for folder in group.split("|")
    }


def code_of(files: Files, layers: Mapping[str, str]) -> Iterator[tuple[str, int, str]]:
    """The path, number and text of each line of the layers' C++, without comments."""
    for path, text in files.items():
        if path.endswith(CPP) and path.startswith(tuple(f"{layer}/" for layer in layers)):
            code = COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
            for number, line in enumerate(code.split("\n"), 1):
                yield path, number, line


def wrong_includes(files: Files, layers: Mapping[str, str]) -> Iterator[str]:
    ranks = ranks_of(layers)
    folders = {dirname(path) for path, _, _ in code_of(files, layers)}
    for folder in sorted(folders - ranks.keys()):
        yield f"{folder}/ is not in the table of tools/check_structure.py"
    for path, number, line in code_of(files, layers):
        folder = dirname(path)
        if folder not in ranks or not (found := INCLUDE.match(line)):
            continue
        beside = normpath(f"{folder}/{found[1]}")
        header = beside if beside in files else found[1]
        other = dirname(header)
        if header in files and other != folder and ranks.get(other, sys.maxsize) >= ranks[folder]:
            yield f"{path}:{number}: includes {header}, but {other}/ is not before {folder}/"


def crowded_folders(files: Files) -> Iterator[str]:
    """A folder of source is one with any source file, and all of its files count."""
    sizes = Counter(dirname(path) for path in files)
    for folder in sorted({dirname(path) for path in files if path.endswith(SOURCE)}):
        if sizes[folder] > MAX_FILES:
            yield f"{folder or '.'}/ has {sizes[folder]} files, and may have {MAX_FILES}"


def branches(files: Files, layers: Mapping[str, str]) -> list[str]:
    """Each place outside cpu/ and cuda/ folders that asks which back end is in use."""
    return [
        f"{path}:{number}: {line.strip()}"
        for path, number, line in code_of(files, layers)
        if not {"cpu", "cuda"} & set(path.split("/")) and not DEFINITION.search(line)
        for _ in BRANCH.finditer(line)
    ]


def problems(files: Files, layers: Mapping[str, str] = LAYERS) -> list[str]:
    found = [*wrong_includes(files, layers), *crowded_folders(files)]
    places = branches(files, layers)
    if len(places) > MAX_BRANCHES:
        head = f"{len(places)} branches on the back end, where {MAX_BRANCHES} are allowed:"
        found.append("\n  ".join([head, *places]))
    return found


def files_under(root: Path) -> dict[str, str]:
    """The files that git tracks or would add, with the text of those that are C++."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    paths = subprocess.check_output(command, cwd=root, text=True).split("\0")
    return {
        path: (root / path).read_text(encoding="utf-8") if path.endswith(CPP) else ""
        for path in paths
        if (root / path).is_file()
    }


if __name__ == "__main__":
    sys.exit("\n".join(problems(files_under(Path(__file__).resolve().parents[1]))) or None)
