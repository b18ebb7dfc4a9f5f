#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Base64.h>

#include <atomic>
#include <thread>

#include "csrc/saved/compression.h"
#include "csrc/saved/file.h"
#include "csrc/saved/limits.h"
#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

DETFUSE_DEVICE_SUITE(SavedFunctions);

std::string record_with(const std::string& parameters, const std::string& steps, int result) {
  const std::string stream = saved::deflated(
      R"({"name":"f","checks":"immediate","parameters":[)" + parameters + R"(],"steps":[)" + steps +
      R"(],"outputs":[[{"value":)" + std::to_string(result) + "},1]]}");
  return "v1:f:" + llvm::encodeBase64(llvm::arrayRefFromStringRef(stream));
}

/// `(x * table[1])[x > least]`, with `table` captured.
Function filter_file() {
  const std::string record = record_with(
      R"(["x","tensor",1,{"value":0}],["least","real",0,{"value":1}],["table","tensor",1,{"value":2}])",
      R"(["apply","select",[{"value":2},0,1],{"value":3}],
         ["apply","mul",[{"value":0},{"value":3}],{"value":4}],
         ["apply","gt",[{"value":0},{"value":1}],{"value":5}],
         ["apply","masked_select",[{"value":4},{"value":5}],{"value":6}])",
      6);
  const Array table = relaid(floats({3}, {5, 10, 15}), Layout::Reversed);
  const char* const description =
      R"({"examples":[["float32",[4],[1]],0.5,["float32",[3],[-1]]],"results":["kept"]})";
  return Function::from_bytes(saved::function_of(record, description, {&table, 1}).to_bytes());
}

TEST_P(SavedFunctions, TellTheirSignatureAndSupplyWhatTheyCaptured) {
  const Function filter = filter_file();
  ASSERT_EQ(filter.parameters().size(), 2);
  EXPECT_EQ(filter.parameters()[0].dtype, DType::Float32);
  EXPECT_EQ(filter.parameters()[1].name, "least");
  EXPECT_EQ(filter.results()[0].name, "kept");
  EXPECT_EQ(filter.results()[0].dtype, DType::Float32);
  EXPECT_TRUE(holds(filter(on_device({iota({5}), int64_t{2}}))[0], {2}, {30, 40}));

  EXPECT_ERROR(filter({iota({5})}), ArgumentError, "f: takes 2 arguments, got 1");
  EXPECT_ERROR(filter({0.5, 0.5}), ArgumentError, "f: x must be an array, got a float");
  EXPECT_ERROR(filter({iota({5}, DType::Float64), 0.5}), DTypeError, "as when it was saved");
}

TEST_P(SavedFunctions, ArePaddedAndPrepared) {
  const Function filter = filter_file();
  const std::vector<Argument> given = on_device({iota({3}), 0.5});
  EXPECT_TRUE(holds(filter.run_padded(given).outputs[0], {3}, {10, 20, 0}));

  const PreparedFunction prepared = filter.prepare(on_device({iota({8}), 0.5}));
  const Array output = Array::empty(DType::Float32, prepared.outputs()[0].shape, device());
  const Array workspace = Array::empty(DType::UInt8, {prepared.workspace_bytes()}, device());
  const Padded padded = prepared.run(given, {&output, 1}, workspace);
  EXPECT_TRUE(holds(padded.outputs[0], {3}, {10, 20, 0}));
  EXPECT_TRUE(holds(padded.lengths[0].value, {}, {2}));
}

TEST_P(SavedFunctions, FromARecordTakeAnyTypeAndSizesAsArrays) {
  const Function scale = Function::from_record(
      record_with(R"(["x","tensor",1,{"value":0}],["n","size",0,{"value":1}])",
                  R"(["apply","mul",[{"value":0},{"value":1}],{"value":2}])", 2));
  EXPECT_TRUE(holds(scale(on_device({iota({2}), longs({}, {3})}))[0], {2}, {0, 3}));
  EXPECT_EQ(scale(on_device({iota({2}, DType::Int32), int64_t{3}}))[0].dtype(), DType::Int32);
  EXPECT_ERROR(scale.to_bytes(), ArgumentError, "no example arguments");
}

TEST(KeptPipelines, AreTheLatestAndAreSharedByThreads) {
  std::atomic<size_t> traces = 0;
  const Function fixed("fixed", {{"n", Function::Parameter::Kind::Integer}},
                       [&](Graph& graph, const table::Arguments& inputs) {
                         ++traces;
                         return std::vector{zeros(graph, {specialize(std::get<Value>(inputs[0]))})};
                       });
  const auto program_for = [&](int64_t n) {
    return &fixed.bind(std::vector<Argument>{n}).pipeline.program();
  };
  std::vector<const ir::Program*> found(4);
  {
    std::vector<std::jthread> threads;
    for (auto& program : found) threads.emplace_back([&] { program = program_for(0); });
  }
  EXPECT_EQ(std::ranges::count(found, program_for(0)), 4);

  traces = 0;
  for (size_t n = 1; n <= saved::kMaxPipelines; ++n) program_for(static_cast<int64_t>(n));
  program_for(1);
  EXPECT_EQ(traces, saved::kMaxPipelines);
  program_for(0);
  EXPECT_EQ(traces, saved::kMaxPipelines + 1);
}

}  // namespace
}  // namespace detfuse::test
