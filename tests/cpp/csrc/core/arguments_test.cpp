// Results must not depend on how or where a call's arguments are held.

#include <sys/mman.h>

#include <cstring>
#include <thread>

#include "ir/core/program.h"
#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

class Layouts : public OnEachDevice {
 protected:
  /// Expects the same values with every array argument in each layout.
  void expect_same_in_every_layout(const Value& output) {
    const ir::Program program = graph.program({output});
    const Array expected = run(program, arguments)[0];
    for (const Layout layout : kLayouts) {
      std::vector<Argument> moved;
      for (const Argument& argument : arguments) {
        moved.emplace_back(relaid(std::get<Array>(argument), layout));
      }
      EXPECT_TRUE(same(run(program, moved)[0], expected, 1e-6))
          << "layout " << static_cast<int>(layout);
    }
  }
};
DETFUSE_ON_EACH_DEVICE(Layouts);

DETFUSE_DEVICE_SUITE(Arguments);
using HostArguments = Fixture;

/// Zero-filled pages that take memory only once they are touched.
std::shared_ptr<void> map_pages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ensure(pages != MAP_FAILED, "mmap failed");
  return {pages, [bytes](void* start) { munmap(start, bytes); }};
}

TEST_P(Layouts, PointwiseOpsReadAnyLayout) {
  const Value x = input(random({2, 4, 3, 36}));
  expect_same_in_every_layout(x * input(random({4, 1, 36}, 0, 256, DType::UInt8)));
}

TEST_P(Layouts, ReductionsReadAnyLayout) {
  expect_same_in_every_layout(argmax(input(random({3, 5, 130})), 2));
}

TEST_P(Layouts, ResizingReadsAnyLayout) {
  const Value x = input(random({2, 3, 9, 21}));
  expect_same_in_every_layout(interpolate(x, {.size = {7, 40}, .mode = "bilinear"}));
}

TEST_P(Layouts, RoiAlignReadsAnyLayout) {
  const Value x = input(random({2, 20, 6, 7}));
  const Value boxes = input(floats({3, 5}, {1, 0, 1, 6, 5, 0, -2, 2.5, 3, 9, 1, 3, 3, 4, 4}));
  expect_same_in_every_layout(roi_align(x, boxes, {3}));
}

TEST_P(Arguments, MayRepeatElementsThroughZeroStrides) {
  const Array row = iota({40});
  const Value x = input(Array(row.data(), DType::Float32, {3, 40, 2}, {0, 1, 0}));
  EXPECT_TRUE(holds(run(sum(x, {1})), {3, 2}, std::vector<double>(6, 780)));
}

TEST_P(Arguments, MayHaveMoreThan65535RowsAlongAnyAxis) {
  const ir::Program program = graph.program({flip(input(iota({1, 1, 1}, DType::Int32)), {0, 1})});
  for (const Sizes& shape : {Sizes{70'000, 1, 2}, {1, 70'000, 2}}) {
    const std::vector<double> values = values_of(run(program, {iota(shape, DType::Int32)})[0]);
    EXPECT_EQ(values.front(), 139'998);
    EXPECT_EQ(values.back(), 1);
  }
}

TEST_P(Arguments, MayLeadToIndicesPast32Bits) {
  const Value x = input(iota({7}));
  const Value tail = flatten(expand(x, {integer(1'000'000'000), -1}))(Slice{-3});
  EXPECT_EQ(explain({tail}).index_bits, 64);
  // The interpreter would store all seven billion elements.
  EXPECT_TRUE(holds(graph.compile({tail})(on_device(arguments))[0], {3}, {4, 5, 6}));
}

TEST_F(HostArguments, MayHaveOffsetsPast32Bits) {
  constexpr int64_t kPlane = 1024 * 1024;
  const auto pages = map_pages(2 * kPlane * 64 * 33);
  auto* const pixels = static_cast<uint16_t*>(pages.get());
  constexpr uint16_t kOne = 0x3C00;
  pixels[kPlane * 64 * 33 - 1] = kOne;
  const Value x = input(Array(pixels, DType::Float16, {33, 64, 1024, 1024}));
  const Value box = input(floats({1, 5}, {32, 1023, 1023, 1024, 1024}));
  const Value crop = roi_align(x, box, {1}, 1, -1, true);
  std::vector<double> expected(64);
  expected.back() = 1;
  // `run` would copy all 4 GiB between guard pages.
  const Pipeline pipeline = graph.compile({crop});
  EXPECT_TRUE(holds(pipeline(arguments)[0], {1, 64, 1, 1}, expected));
  EXPECT_EQ(pipeline.explain(arguments, "sm_90").index_bits, 64);
}

TEST_F(HostArguments, MayBeReadOnly) {
  const auto pages = map_pages(4096);
  std::memcpy(pages.get(), iota({1024}).data(), 4096);
  ASSERT_EQ(mprotect(pages.get(), 4096, PROT_READ), 0);
  const Value x = input(Array(pages.get(), DType::Float32, {1, 1, 32, 32}));
  const Value box = input(floats({1, 5}, {0, 0, 0, 32, 32}));
  EXPECT_TRUE(holds(run(roi_align(x, box, {1}, 1, -1, true)), {1, 1, 1, 1}, {511.5}));
}

TEST_P(Arguments, BadIndicesOnSomeThreadsFailOnlyThoseCalls) {
  const Value x = input(iota({10}));
  const Pipeline pipeline = graph.compile({gather(x, 0, input(longs({1}, {0})))});
  std::vector<std::jthread> threads;
  for (const int64_t index : {10, 3, 11, 9}) {
    threads.emplace_back([&, index] {
      const std::vector<Argument> call = on_device({iota({10}), longs({2}, {0, index})});
      for (int turn = 0; turn < 20; ++turn) {
        if (index < 10) {
          Array result;
          ASSERT_NO_THROW(result = pipeline(call)[0]);
          EXPECT_TRUE(holds(result, {2}, {0, static_cast<double>(index)}));
        } else {
          EXPECT_ERROR(pipeline(call), BoundsError, "index[1] is " + std::to_string(index));
        }
      }
    });
  }
}

TEST_P(Arguments, AnImpossibleOutputIsRefusedAndTheNextCallWorks) {
  const Value side = integer(2);
  const Pipeline pipeline = graph.compile({ones(graph, {side, side})});
  const auto call = [&](int64_t size) { return pipeline({size}, {{}, device()})[0]; };
  EXPECT_THROW(call(int64_t{1} << 23), OutOfMemoryError);
  EXPECT_THROW(call(int64_t{1} << 40), Error);
  EXPECT_TRUE(holds(call(1), {1, 1}, {1}));
}

TEST_F(HostArguments, WrongKindsTypesRanksAndDevicesAreNamed) {
  Graph iou("overlap");
  const Value a = iou.input("anchors", DType::Float32, {kAny, 4});
  const Pipeline pipeline =
      iou.compile({box_iou(a, iou.input("truth", DType::Float32, {kAny, 4}))});
  const Array boxes = iota({2, 4});
  EXPECT_ERROR(pipeline({boxes}), ArgumentError, "overlap: ");
  EXPECT_ERROR(pipeline({boxes, 1.5}), ArgumentError, "truth");
  EXPECT_ERROR(pipeline({boxes, iota({2, 4}, DType::Int32)}), DTypeError, "int32");
  EXPECT_ERROR(pipeline({iota({4}), boxes}), ShapeError, "anchors");
  EXPECT_ERROR(pipeline({boxes, Array(boxes.data(), DType::Float32, {2, 4}, {}, Device::cuda())}),
               ArgumentError, "cuda:0");
}

}  // namespace
}  // namespace detfuse::test
