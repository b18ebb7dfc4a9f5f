// This program is its own NVTX tool, so it sees what a profiler would.
#define NVTX_STATIC_INJECTION_IMPL
#define NVTX_NO_IMPL
#include <gmock/gmock.h>
#include <nvtx3/nvToolsExt.h>

#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

/// The ranges of one thread, each indented by its depth.
struct Recording {
  std::vector<std::string> ranges;
  int depth = 0;
};
thread_local Recording* recording = nullptr;

int push(nvtxDomainHandle_t, const nvtxEventAttributes_t* range) {
  if (!recording) return 0;
  recording->ranges.push_back(std::string(recording->depth, ' ') + range->message.ascii);
  return recording->depth++;
}

int pop(nvtxDomainHandle_t) { return recording ? --recording->depth : 0; }

int attach(NvtxGetExportTableFunc_t table_of) {
  NvtxFunctionTable functions = nullptr;
  unsigned count = 0;
  static_cast<const NvtxExportTableCallbacks*>(table_of(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &functions, &count);
  *functions[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
  *functions[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}

Recording record(const std::function<void()>& action) {
  Recording result;
  recording = &result;
  EXPECT_NO_THROW(action());
  recording = nullptr;
  return result;
}

DETFUSE_DEVICE_SUITE(Nvtx);

TEST_P(Nvtx, AFirstCallShowsItsCompilationAndEachCallItsKernels) {
  const Pipeline pipeline = graph.compile({exp(input(floats({2}, {1, 2})))});
  const auto call = [&, given = on_device(arguments)] { pipeline(given); };
  EXPECT_THAT(record(call).ranges,
              testing::ElementsAre("schedule", "compile and load", "test", " df_exp"));
  const Recording later = record(call);
  EXPECT_THAT(later.ranges, testing::ElementsAre("test", " df_exp"));
  EXPECT_EQ(later.depth, 0);
}

TEST_P(Nvtx, ACallThatFailsClosesItsRanges) {
  const Value x = input(floats({2}, {1, 2}));
  const Pipeline pipeline = graph.compile({index_select(x, 0, to(x, DType::Int64))});
  const Recording failed =
      record([&] { EXPECT_THROW(pipeline(on_device(arguments)), BoundsError); });
  EXPECT_THAT(failed.ranges, testing::Contains(" read sizes and checks"));
  EXPECT_EQ(failed.depth, 0);
}

}  // namespace
}  // namespace detfuse::test

// NOLINTNEXTLINE(readability-identifier-naming): NVTX fixes this name.
extern "C" const NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr =
    detfuse::test::attach;
