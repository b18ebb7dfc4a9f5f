"""Files that are damaged, too new, past a limit or hostile, and saves that fail."""

import base64
import io
import json
import os
import struct
import subprocess
import zlib

import numpy as np
import pytest

import detfuse as df
from saved_files import FOLDER
from support.oracle import run_python

GOOD = (FOLDER / "nested.df").read_bytes()
X = {"value": 0}


def container(sections, version=1):
    """An independent writer of the format in csrc/saved/container.h."""
    body = b"".join(
        struct.pack("<8sQ", name, len(data)) + data + bytes(-len(data) % 16)
        for name, data in sections
    )
    rest = struct.pack("<QQ", 32 + len(body), 0) + body
    return b"\x89detfuse" + struct.pack("<II", version, zlib.crc32(rest)) + rest


def file_of(steps=(), *, text=None, name="f", captured=(), result=X, python=None, extra=()):
    """A function of a float32 vector. Each of `captured` is a type, a shape and the bytes."""
    examples = [["float32", [3], [1]], *([t, shape, [1] * len(shape)] for t, shape, _ in captured)]
    parameters = [[f"{name}{i}", "tensor", len(x[1]), {"value": i}] for i, x in enumerate(examples)]
    fields = {"name": name, "checks": "immediate", "parameters": parameters}
    text = text or json.dumps(fields | {"steps": list(steps), "outputs": [[result, 1]]})
    leaf = ["leaf", None, []]
    nesting = {"arguments": {"x": leaf}, "positional": 1, "results": leaf, "padded": False}
    about = {"examples": examples, "results": ["result"], "python": nesting | (python or {})}
    record = b"v1::" + base64.b64encode(zlib.compress(text.encode(), 1))
    arrays = [(b"array", data) for _, _, data in captured]
    return container([(b"record", record), (b"about", json.dumps(about).encode()), *arrays, *extra])


def load(contents):
    return df.load(io.BytesIO(contents))


def test_every_cut_and_every_changed_byte_is_refused():
    for size in range(len(GOOD)):
        with pytest.raises(df.ArgumentError, match=r"cut short|is empty"):
            load(GOOD[:size])
        with pytest.raises(df.ArgumentError):
            load(GOOD[:size] + bytes([GOOD[size] ^ 1]) + GOOD[size + 1 :])


UNFIT = {
    "starts with .version https": b"version https://git-lfs.github.com/spec/v1\n",
    "starts with .PK": b"PK\x03\x04" + bytes(99),
    "not a file that detfuse saved": GOOD.decode("latin-1").encode(),
    "was saved with": GOOD + b"\n",
    "newer detfuse: its format is 2": container([], version=2),
    "no version": container([]),
    'unknown op "os.system"': file_of([["apply", "os.system", ["true"], X]]),
    "no step has made value 7": file_of(result={"value": 7}),
    "expected a tensor or a number": file_of([["apply", "exp", ["x"], X]]),
    "does not have the size": file_of(captured=[("int64", [4], bytes(31))]),
    "neither 0 nor 1": file_of(captured=[("bool", [1], b"\xff")]),
    "overflows": file_of(captured=[("int64", [2**40, 2**40], b"")]),
    "nesting of its arguments": file_of(python={"results": ["tuple", None, []]}),
}


@pytest.mark.parametrize("message", UNFIT)
def test_the_error_names_the_file_and_the_cause(message, tmp_path):
    (tmp_path / "unfit.df").write_bytes(UNFIT[message])
    with pytest.raises(df.ArgumentError, match=f"unfit.df: .*{message}"):
        df.load(tmp_path / "unfit.df")


def test_unknown_sections_and_untrusted_kernels_are_skipped():
    extra = [(b"later", b"?"), (b"kernels", b"not even deflated")]
    assert load(file_of(extra=extra))(np.float32([2])) == 2


def nested_folds(depth):
    """Each runs its body several times, so a replay of this small record takes 3^depth steps."""
    steps = []
    for _ in range(depth):
        body = {"body": [[[{"value": 1}, [{"value": 2}]], steps, [0.5]]]}
        steps = [["apply", "fold", [{"graph": None}, 0, 1, [0], body], [{"value": 3}]]]
    return steps


def test_a_file_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    many = [[f"x{i}", "tensor", 1, X] for i in range(20_000)]
    files = {
        "bytes of JSON": file_of(text=" " * 2**27),
        "items of JSON": file_of(text="[" + "[0]," * 2**22 + "0]"),
        "levels of nesting": file_of(text="[" * 2**20),
        "bytes in one string": file_of([["require", X, "?" * 2**17]]),
        "bytes in one name": file_of(name="f" * 2000),
        "bytes in its description": file_of(python={"more": [0] * 2**21}),
        "parameters": file_of(
            text=json.dumps({"name": "", "checks": "deferred", "parameters": many})
        ),
        "steps": file_of([["dtype", X, "float32"]] * 250_001),
        "units of work": file_of(nested_folds(30)),
        "2147483648 bytes": GOOD[:16] + struct.pack("<QQ", 2**40, 0),
    }
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    script = """
        import pathlib, resource, sys, detfuse as df

        now = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (now + (1 << 30),) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
        for path in pathlib.Path(sys.argv[1]).iterdir():
            try:
                df.load(path)
            except df.ArgumentError as error:
                print(error)
    """
    lines = run_python(script, tmp_path).splitlines()
    errors = dict(line.removeprefix(f"{tmp_path}/").split(": ", 1) for line in lines)
    assert errors.keys() == files.keys()
    for name, error in errors.items():
        assert "past a limit" in error
        assert name in error


def test_a_file_s_text_never_reaches_code():
    text = '*/ "; evil(); \n#error @evil(ptr %x) {0} %s é😀\t\\'
    body = {"body": [[[[{"value": 1}]], [], {"value": 1}]]}
    steps = [["apply", "compute", [{"graph": None}, [3], body, text], {"value": 2}]]
    results = ["namedtuple", [text, text], [["leaf", None, []]]]
    loaded = load(file_of(steps, name=text, result={"value": 2}, python={"results": results}))
    x = np.zeros(3, np.float32)
    assert getattr(loaded(x), text).tolist() == [0, 1, 2]
    for target in "cpu", "sm_90":
        (kernel,) = loaded.explain(x, target=target).kernels
        assert "evil(" not in kernel.source


def test_a_path_that_is_no_file_raises_at_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    fused, x = df.fuse(lambda x: x), np.ones(1)
    cases = {"no/f.df": FileNotFoundError, ".": IsADirectoryError, "pipe": OSError}
    for name, error in cases.items():
        with pytest.raises(error, match=tmp_path.name):
            df.load(tmp_path / name)
        with pytest.raises(error, match=tmp_path.name):
            fused.save(tmp_path / name, x)
    with pytest.raises(TypeError, match="a path or a binary file"):
        df.load(io.StringIO())
    with pytest.raises(TypeError, match="a path or a binary file"):
        fused.save(x, x)


SAVE = """
    import resource, signal, sys, numpy as np, detfuse as df

    table = df.asarray(np.zeros(1 << 16))
    signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))
    try:
        df.fuse(lambda x: x + table).save(sys.argv[1], np.ones(1))
    except OSError as error:
        print(error)
"""


def test_a_save_that_fails_or_is_killed_midway_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "f.df"
    path.write_bytes(GOOD)
    assert "File too large" in run_python(SAVE, path, "SIG_IGN")
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(subprocess.CalledProcessError, match="SIGXFSZ"):
        run_python(SAVE, path, "SIG_DFL")
    assert path.read_bytes() == GOOD


def test_a_save_to_an_unbuffered_file_writes_all_or_raises():
    class Slow(io.RawIOBase):
        def __init__(self, room):
            self.contents, self.room = b"", room

        def write(self, data):
            taken = data[: min(100, self.room - len(self.contents))]
            self.contents += taken
            return len(taken) or None

    loaded, file = df.load(io.BytesIO(GOOD)), Slow(len(GOOD))
    loaded.save(file)
    assert file.contents == GOOD
    with pytest.raises(BlockingIOError):
        loaded.save(Slow(len(GOOD) - 1))


def test_a_save_leaves_a_read_only_file_alone(tmp_path, monkeypatch):
    loaded, user = df.load(io.BytesIO(GOOD)), os.geteuid()
    (tmp_path / "f.df").write_bytes(b"old")
    (tmp_path / "f.df").chmod(0o444)
    tmp_path.chmod(0o777)
    monkeypatch.chdir(tmp_path)
    os.seteuid(user or 65534)  # Root may write to any file.
    try:
        loaded.save("new.df")
        with pytest.raises(PermissionError):
            loaded.save("f.df")
    finally:
        os.seteuid(user)
    assert (tmp_path / "f.df").read_bytes() == b"old"


def test_a_save_follows_a_link_and_keeps_permissions(tmp_path):
    path, link = tmp_path / "f.df", tmp_path / "latest.df"
    link.symlink_to("f.df")
    df.fuse(lambda x: x + 1).save(link, np.ones(1))
    path.chmod(0o640)
    old = df.load(link)
    df.fuse(lambda x: x + 2).save(link, np.ones(1))
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)
    assert (old(np.ones(1)), df.load(path)(np.ones(1))) == (2, 3)
