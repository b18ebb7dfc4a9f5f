"""Which of two copies of NVRTC compiles for a GPU. Each is a stand-in that only names itself."""

import os
import subprocess

import pytest

from support.oracle import run_python

STAND_IN = """
#include <string.h>
extern "C" {
int nvrtcVersion(int* major, int* minor) { *major = MAJOR; *minor = 0; return 0; }
int nvrtcGetNumSupportedArchs(int* count) { *count = 2; return 0; }
int nvrtcGetSupportedArchs(int* all) { all[0] = OLDEST; all[1] = 90; return 0; }
int nvrtcCreateProgram() { return 0; }
int nvrtcDestroyProgram() { return 0; }
int nvrtcCompileProgram() { return 6; }
int nvrtcGetProgramLogSize(void*, size_t* size) { *size = sizeof(NAME); return 0; }
int nvrtcGetProgramLog(void*, char* log) { strcpy(log, NAME); return 0; }
}
"""

SCRIPT = """
    import sys
    import detfuse as df

    for compile in (
        lambda: df.asarray([1.0], device="cuda") + 1,
        lambda: df.cuda.compile("", "sm_" + sys.argv[1]),
    ):
        try:
            compile()
        except df.DeviceError as error:
            print(str(error).splitlines()[-1])
"""


@pytest.mark.double
def test_a_gpu_gets_the_newest_nvrtc_that_knows_it(tmp_path, monkeypatch):
    for major, oldest in ((12, 70), (13, 75)):
        names = [f"-DMAJOR={major}", f"-DOLDEST={oldest}", f'-DNAME="nvrtc{major}"']
        library = tmp_path / f"libnvrtc.so.{major}"
        command = ["g++", "-shared", "-fPIC", *names, "-o", library, "-x", "c++", "-"]
        subprocess.run(command, input=STAND_IN, text=True, check=True)
    monkeypatch.delenv("DETFUSE_NVRTC")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
    for sm, expected in (("70", "nvrtc12"), ("90", "nvrtc13")):
        monkeypatch.setenv("CUDOUBLE_SM", sm)
        assert run_python(SCRIPT, sm).split() == [expected] * 2
