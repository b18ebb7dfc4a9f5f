"""The ONNX Runtime library against ONNX Runtime's real C header, which conda-forge has."""

import re
import shutil
import subprocess
from pathlib import Path

import onnx
import onnxruntime
import pytest

import detfuse as df
from saved_graphs import FOLDER
from support.lane_head import PlainLaneHead, frame
from support.mock_onnx_runtime import ABI, OP_FIELDS, SLOTS

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PACKAGE = "onnxruntime-cpp=1.24.2=*cpu"


@pytest.fixture(scope="module")
def headers(pytestconfig):
    prefix = pytestconfig.cache.mkdir("onnxruntime") / "prefix"
    if not any(prefix.rglob("onnxruntime_c_api.h")):
        if not shutil.which("micromamba"):
            pytest.skip("needs micromamba, to get ONNX Runtime's header")
        create = ["micromamba", "create", "-qy", "--no-deps", "-c", "conda-forge", "-p", prefix]
        subprocess.run([*create, PACKAGE], check=True)
    return next(prefix.rglob("onnxruntime_c_api.h")).parent


# Each of our enums stands for one of theirs, and our opaque structs have their names.
COMPARISON = """
    #include <onnxruntime_c_api.h>
    #include <type_traits>
    #include "hosts/onnxruntime/abi.h"
    namespace ort = detfuse::ort;

    template <class T> struct Theirs { using type = T; };
    template <class T> using theirs = typename Theirs<std::remove_const_t<T>>::type;
    template <> struct Theirs<ort::ErrorCode> { using type = OrtErrorCode; };
    template <> struct Theirs<ort::MemoryType> { using type = OrtMemType; };
    template <> struct Theirs<ort::ElementType> { using type = ONNXTensorElementDataType; };
    template <> struct Theirs<ort::ElementType*> { using type = ONNXTensorElementDataType*; };
    template <> struct Theirs<ort::Characteristic> {
      using type = OrtCustomOpInputOutputCharacteristic;
    };
    template <class R, class... P> struct Theirs<ort::Entry<R, P...>> {
      using type = theirs<R> (*)(theirs<P>...);
    };
    template <class R, class... P> struct Theirs<R (*)(P...)> : Theirs<ort::Entry<R, P...>> {};
    // Theirs may be noexcept besides.
    #define FITS(OURS, THEIRS) std::is_convertible_v<decltype(THEIRS), theirs<decltype(OURS)>>
    #define FUNCTION(NAME) static_assert(FITS(ort::NAME, OrtApi::NAME) && \\
        offsetof(OrtApi, NAME) == ort::NAME.slot * sizeof(void*));
    #define FIELD(TYPE, NAME) static_assert( \\
        offsetof(Ort##TYPE, NAME) == offsetof(ort::TYPE, NAME) && \\
        (FITS(ort::TYPE::NAME, Ort##TYPE::NAME) || \\
            std::is_same_v<decltype(ort::TYPE::NAME), const void*>));
    #define CONSTANT(OURS, THEIRS) \\
        static_assert(int{ort::OURS} == int(THEIRS) && sizeof(ort::OURS) == sizeof(THEIRS));

    static_assert(sizeof(ort::CustomOp) == sizeof(OrtCustomOp));
    FIELD(ApiBase, GetApi) FIELD(ApiBase, GetVersionString)
    CONSTANT(kFail, ORT_FAIL) CONSTANT(kInvalidArgument, ORT_INVALID_ARGUMENT)
    CONSTANT(kRequired, INPUT_OUTPUT_REQUIRED) CONSTANT(kVariadic, INPUT_OUTPUT_VARIADIC)
    CONSTANT(kCpuInput, OrtMemTypeCPUInput) CONSTANT(kDefaultMemory, OrtMemTypeDefault)
"""


def test_what_the_library_declares_of_the_abi_is_in_the_real_header(headers):
    types = re.findall(r"k(\w+) = \d", ABI.partition("enum ElementType")[2].partition("}")[0])
    assert len(SLOTS) == len(re.findall(r"^constexpr (Entry|Fallible)", ABI, re.MULTILINE))
    lines = [
        *(f"FUNCTION({name})" for name in SLOTS),
        *(f"FIELD(CustomOp, {name})" for name in OP_FIELDS),
        *(f"CONSTANT(k{name}, ONNX_TENSOR_ELEMENT_DATA_TYPE_{name.upper()})" for name in types),
    ]
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{headers}", f"-I{ROOT}", "-xc++", "-"]
    subprocess.run(command, input="\n".join([COMPARISON, *lines]), text=True, check=True)


def test_a_c_program_runs_the_lane_head(headers, tmp_path):
    (runtime,) = (Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so.*")
    (tmp_path / "libonnxruntime.so.1").symlink_to(runtime)
    host, graph = tmp_path / "host", FOLDER / "fused_lane_head.onnx"
    source = HERE / "onnx_runtime_host.c"
    subprocess.run(
        ["cc", source, f"-I{headers}", runtime, f"-Wl,-rpath,{tmp_path}", "-o", host], check=True
    )
    features, output = frame(0), onnx.load(graph).graph.output[1].name
    command = [host, df.onnxruntime_library(), graph, "features", output, *map(str, features.shape)]
    printed = subprocess.check_output(command, input=features.numpy().tobytes())
    kept = PlainLaneHead()(features)[1].tolist()
    assert kept
    assert [list(map(int, line.split())) for line in printed.splitlines()] == [kept, kept]
