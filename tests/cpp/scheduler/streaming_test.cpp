#include <gmock/gmock.h>
#include <llvm/ADT/StringRef.h>

#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

using testing::HasSubstr;
using testing::Not;

/// The ways in which streaming kernels share work between elements.
class Streaming : public OnEachDevice {
 protected:
  Plan::Kernel last_kernel(const Value& y) { return explain({y}).kernels.back(); }
  /// More than twice as many as let a GPU's blocks merge, and no multiple of two or three.
  static constexpr int64_t kManyBlocks = 2 * 48 * 132 + 5;
};
DETFUSE_ON_EACH_DEVICE(Streaming);

TEST_P(Streaming, ARowThatFitsIsHeldInRegistersWithTheBitsOfOneThatIsNot) {
  const Value x = input(random({3, 300}));
  const Value total = sum(exp(x - amax(x, {1}, true)), {1}, true);
  const Value y = exp(x - amax(x, {1}, true)) / total;
  for (const int64_t length : {16, 17, 64, 65, 130, 513, 4096, 4097}) {
    arguments = {random({3, length}, -60, 60)};
    const bool held = device().is_cuda() && length > 16 && length <= 4096;
    EXPECT_EQ(last_kernel(y).schedule.find("registers") != std::string::npos, held) << length;
    EXPECT_TRUE(same(run(y), run_all({y, total})[0])) << length;
  }
}

TEST_P(Streaming, ACpuKeepsWhatDependsOnlyOnTheColumnInTables) {
  const Value masks = input(random({3, 5, 6}, 0, 1));
  const Value boxes = input(floats({3, 4}, {1.5, 2, 2070, 30, -9, -4, 11, 50, 2040, 9, 2060, 20}));
  const Value pasted = paste_masks(masks, boxes, {integer(35), integer(2100)});
  run(pasted);
  EXPECT_EQ(last_kernel(pasted).schedule.find("tables of its columns") != std::string::npos,
            !device().is_cuda());
  EXPECT_THAT(last_kernel(masks * 2 + masks(Slice{}, Slice{{}, 1})).schedule,
              Not(HasSubstr("tables")));
}

TEST_P(Streaming, TheRaggedEndOfAnAbsentRowIsNotLoadedFromItsAddress) {
  const Value table = input(random({4, 21}));
  const Value rows = input(array_of(DType::Int64, {3}, {2, -9e8, 0}));
  const Value y = index_select(table, 0, rows, "fill");
  run(y);
  if (!device().is_cuda()) {
    // Both the whole registers and the ragged end turn to the zeros.
    EXPECT_GE(llvm::StringRef(last_kernel(y).source).count(", ptr @zeros"), 2);
  }
}

TEST_P(Streaming, ARowOfCostlyElementsIsNotHeld) {
  const Value x = input(random({3, 300}));
  const Value costly = sin(cos(tanh(exp(x))));
  const Value y = costly - mean(x, {1}, true);
  EXPECT_THAT(last_kernel(y).schedule, Not(HasSubstr("registers")));
}

TEST_P(Streaming, AShortStridedRowNeedsNoLoopOnAGpu) {
  const Value x = reshape(input(random({16 * 50}, -30, 30)), {16, -1});
  const Value y = sum(softmax(x, 0) * x, {0});
  run(y);
  if (device().is_cuda()) {
    EXPECT_THAT(last_kernel(y).source, Not(HasSubstr("< 16;")));
  }
}

TEST_P(Streaming, AGpuSplitsOneSumOfCostlyTermsSoonerThanOneOfCheapTerms) {
  const Value x = input(random({5000}));
  const Value costly = sum(exp(x) * tanh(x) * log(x * x + 1));
  EXPECT_EQ(explain({sum(x)}).kernels.size(), 1);
  EXPECT_EQ(explain({costly}).kernels.size(), device().is_cuda() ? 2 : 1);
  run(costly);
}

TEST_P(Streaming, TheSeamsOfAConcatenationMayLieAnywhereInARun) {
  const auto bytes = [](int64_t width) { return random({2, width}, 0, 256, DType::UInt8); };
  const Value y = cat({input(bytes(5)), input(bytes(6)), flip(input(bytes(7)), {1})}, 1);
  for (const auto& [first, second] : {std::pair{0, 0}, {64, 128}, {1, 1}, {63, 130}, {150, 0}}) {
    arguments = {bytes(first), bytes(second), bytes(141)};
    run(y);
  }
}

TEST_P(Streaming, OnlyTheCaseThatAWholeRunPicksIsWorkedOut) {
  tolerance = 0;
  const Value x = input(random({5, 50}));
  const Value other = input(random({6, 50}));
  const Value y = cat({sigmoid(x), tanh(other), x * other(0, 0)}, 0);
  for (const int64_t width : {1, 50, 64}) {
    arguments = {random({5, width}), random({6, width})};
    run(y);
  }
  // A select among the cases would have a name for each of their results.
  const std::string source = last_kernel(y).source;
  const size_t division = source.find(device().is_cuda() ? "1.0f / " : "fdiv");
  const size_t store = source.find(device().is_cuda() ? "store_" : "store <", division);
  ASSERT_NE(store, std::string::npos);
  EXPECT_THAT(source.substr(0, store), Not(HasSubstr("fabs")));
}

TEST_P(Streaming, ABlockOfTilesGoesDownSeveralRowsOfATallImage) {
  tolerance = 0;
  const Value photo = input(random({1, 900, 5, 3}, 0, 256, DType::UInt8));
  const Value image = permute(to(photo, DType::Float32) / 255, {0, 3, 1, 2});
  const Value resized =
      interpolate(image, {.size = {integer(kManyBlocks - 3), integer(5)}, .mode = "bilinear"});
  const Value y = flip(pad(resized, {0, 0, 1, 2}), {1});
  EXPECT_THAT(last_kernel(y).schedule, HasSubstr("in tiles"));
  EXPECT_LE(last_kernel(y).blocks, kManyBlocks / 2 + 1);
  run(y);
}

TEST_P(Streaming, ABlockTakesSeveralShallowTilesOfAGather) {
  const Value x = input(random({9, 8}));
  const Value at = input(random({kManyBlocks, 4}, 0, 9, DType::Int64));
  const Value y = compute(graph, {at.size(0), x.size(1), at.size(1)},
                          [&](const std::vector<Value>& i) { return x(at(i[0], i[2]), i[1]); });
  if (device().is_cuda()) {
    EXPECT_LT(explain({y}).kernels[0].blocks, kManyBlocks * 2 / 3);
  }
  run(y);
}

}  // namespace
}  // namespace detfuse::test
