#include "ir/core/program.h"
#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

DETFUSE_DEVICE_SUITE(Primitives);
using PrimitiveBodies = Fixture;
using Values = std::vector<Value>;

TEST_P(Primitives, ComputeAndReduceMultiplyMatrices) {
  const Value a = input(iota({2, 3}));
  const Value b = input(iota({3, 2}));
  graph.require(a.size(1) == b.size(0), "inner sizes must agree");
  const Value product = compute(graph, {a.size(0), b.size(1)}, [&](const Values& at) {
    return reduce(graph, 0, a.size(1), [&](const Value& k) { return a(at[0], k) * b(k, at[1]); });
  });
  EXPECT_TRUE(explain({product}).checks.empty());
  EXPECT_TRUE(holds(run(product), {2, 2}, {10, 13, 28, 40}));
}

TEST_P(Primitives, LoopBoundsMayComeFromData) {
  const Value x = input(iota({6}));
  const Value offsets = input(longs({5}, {0, 2, 2, 6, 1}));
  const auto per_segment = [&](const char* combiner) {
    return compute(graph, {offsets.size(0) - 1}, [&](const Values& at) {
      return reduce(
          graph, offsets(at[0]), offsets(at[0] + 1), [&](const Value& i) { return x(i); },
          combiner);
    });
  };
  const auto out = run_all({per_segment("sum"), per_segment("max"), per_segment("argmin")});
  EXPECT_TRUE(holds(out[0], {4}, {1, 0, 14, 0}));
  EXPECT_TRUE(holds(out[1], {4}, {1, -kInf, 5, -kInf}));
  EXPECT_TRUE(same(out[2], longs({4}, {0, 2, 2, 6})));
}

TEST_P(Primitives, FoldRunsInOrderOverSeveralAccumulators) {
  const Value digits = input(longs({2, 3}, {1, 2, 3, 9, 0, 7}));
  const Value numbers = compute(graph, {digits.size(0)}, [&](const Values& at) {
    const Values last =
        fold(graph, 0, digits.size(1), {0, 0}, [&](const Value& i, const Values& s) {
          return Values{s[0] * 10 + digits(at[0], i), s[0]};
        });
    return last[0] * 1000 + last[1];
  });
  EXPECT_TRUE(same(run(numbers), longs({2}, {123'012, 907'090})));
}

TEST_P(Primitives, FoldMayFollowItsOwnState) {
  const Value next = input(longs({4}, {2, 9, 3, 1}));
  const Value steps = integer(3);
  const Values end =
      fold(graph, 0, steps, {0}, [&](const Value&, const Values& s) { return Values{next(s[0])}; });
  const ir::Program program = graph.program(end);
  EXPECT_TRUE(holds(run(program, arguments)[0], {}, {1}));
  EXPECT_TRUE(holds(run(program, {arguments[0], int64_t{0}})[0], {}, {0}));
  EXPECT_ERROR(run(program, {arguments[0], int64_t{5}}), BoundsError, "fold: index is 9");
}

TEST_P(Primitives, AMaskExemptsAnIndex) {
  const Value x = input(floats({3}, {1, 2, 4}));
  const Value previous = compute(
      graph, x.shape(), [&](const Values& at) { return load(x, {at[0] - 1}, at[0] > 0, -1); });
  EXPECT_TRUE(explain({previous}).checks.empty());
  EXPECT_TRUE(holds(run(previous), {3}, {-1, 1, 2}));
}

TEST_P(Primitives, AnUnmaskedBadLoadRaisesUnderTheUsersName) {
  const Value x = input(iota({3}));
  const Value shifted = compute(
      graph, x.shape(), [&](const Values& at) { return x(at[0] + 1); }, "shift \"left\" */");
  EXPECT_ERROR(run(shifted), BoundsError,
               "shift \"left\" */: index[2] is 3, but arg0 has 3 elements on axis 0 (valid: 0..2)");
}

TEST_P(Primitives, ALoadInALoopThatDoesNotRunIsNotMade) {
  const Value x = input(iota({0}));
  const Value count = input(longs({}, {0}));
  const ir::Program program =
      graph.program({reduce(graph, 0, count, [&](const Value&) { return load(x, {0}); })});
  EXPECT_TRUE(holds(run(program, arguments)[0], {}, {0}));
  EXPECT_ERROR(run(program, {iota({0}), longs({}, {1})}), BoundsError, "has 0 elements");
}

TEST_P(Primitives, ItemsOfAListArgumentMayDifferInSize) {
  const List images = input_list({iota({1, 2}), filled({2, 1}, 7), iota({0, 3})});
  const Value batch = compute(graph, {images.length(), 2, 2}, [&](const Values& at) {
    const Value inside = (at[1] < images.size(at[0], 0)) & (at[2] < images.size(at[0], 1));
    return load(images, at[0], {at[1], at[2]}, inside, -1);
  });
  EXPECT_TRUE(explain({batch}).checks.empty());
  EXPECT_TRUE(holds(run(batch), {3, 2, 2}, {0, 1, -1, -1, 7, -1, 7, -1, -1, -1, -1, -1}));
}

TEST_P(Primitives, DataMayPickFromAFixedList) {
  const Value x = input(iota({3}));
  const List levels{x, x(Slice{{}, 2}) * 10};
  const Value which = input(longs({3}, {1, 0, 1}));
  const ir::Program program = graph.program({compute(graph, which.shape(), [&](const Values& at) {
    const Value level = which(at[0]);
    return load(levels, level, {levels.size(level, 0) - 1});
  })});
  EXPECT_TRUE(holds(run(program, arguments)[0], {3}, {10, 2, 10}));
  EXPECT_ERROR(run(program, {iota({3}), longs({2}, {0, 2})}), BoundsError,
               "compute: index[1] is 2, but list has 2 items");
}

TEST_F(PrimitiveBodies, NegativeSubscriptsWrapButLoadsDoNot) {
  const Value x = input(iota({3}));
  EXPECT_TRUE(holds(run(compute(graph, {3}, [&](const Values& at) { return x(at[0] - 1); })), {3},
                    {2, 0, 1}));
  EXPECT_ERROR(run(compute(graph, {3}, [&](const Values& at) { return load(x, {at[0] - 1}); })),
               BoundsError, "index[0] is -1");
}

TEST_F(PrimitiveBodies, AWeakAccumulatorTakesTheTypeOfItsBody) {
  const Value x = input(array_of(DType::Float64, {2}, {0.1, 0.2}));
  const auto out =
      run_all(fold(graph, 0, x.size(0), {0, 0, 1}, [&](const Value& i, const Values& s) {
        return Values{s[0] + x(i), s[0], s[2] * 0.5};
      }));
  EXPECT_TRUE(same(out[0], array_of(DType::Float64, {}, {0.1 + 0.2})));
  EXPECT_TRUE(same(out[1], array_of(DType::Float64, {}, {0.1})));
  EXPECT_TRUE(same(out[2], floats({}, {0.25})));
}

TEST_F(PrimitiveBodies, ReduceCountsBoolsAndSumsHalvesInFloat32) {
  const Value x = input(filled({4096}, 1, DType::Float16));
  const auto out = run_all({reduce(graph, 0, x.size(0), [&](const Value& i) { return x(i); }),
                            reduce(graph, -5, 5, [](const Value& i) { return i < 2; })});
  EXPECT_TRUE(same(out[0], filled({}, 4096, DType::Float16)));
  EXPECT_TRUE(same(out[1], longs({}, {7})));
}

TEST_F(PrimitiveBodies, AnIndexCannotOutliveItsBody) {
  Value escaped;
  compute(graph, {2}, [&](const Values& at) { return escaped = at[0]; });
  EXPECT_ERROR(escaped + 1, ArgumentError, "a compute, reduce or fold that has ended");
  EXPECT_ERROR(graph.compile({escaped}), ArgumentError, "that has ended");
}

TEST_F(PrimitiveBodies, AnExceptionInABodyLeavesTheGraphUsable) {
  EXPECT_THROW(compute(graph, {2}, [](const Values&) -> Value { throw std::logic_error("mine"); }),
               std::logic_error);
  const Value total = reduce(graph, 0, 4, [](const Value& i) { return i; });
  EXPECT_TRUE(total.is_tensor());
  EXPECT_TRUE(holds(run(total), {}, {6}));
}

TEST_F(PrimitiveBodies, ErrorsNameTheOpAndWhatWasGiven) {
  const Value x = input(iota({2, 3}));
  const auto each = [&](const std::function<Value(const Value&)>& body) {
    return compute(graph, {2}, [&](const Values& at) { return body(at[0]); });
  };
  EXPECT_ERROR(each([&](const Value&) { return x; }), ShapeError,
               "compute: the body's result must be a scalar, got shape [2, 3]");
  EXPECT_ERROR(each([&](const Value& i) { return sum(x * i); }), ArgumentError,
               "mul: a tensor cannot depend on the index");
  EXPECT_ERROR(each([&](const Value& i) { return x(i); }), ArgumentError,
               "each of the 2 axes needs one integer");
  EXPECT_ERROR(each([&](const Value& i) { return x(i * 0.5, 0); }), DTypeError, "got float32");
  EXPECT_ERROR(each([&](const Value& i) { return guard(i > 0); }), ArgumentError, "a loop index");
  EXPECT_ERROR(load(x, {0}), ShapeError, "load: each of 2 axes needs one index, got 1");
  EXPECT_ERROR(reduce(graph, 0, 2, std::identity(), "prod"), ArgumentError, R"(got "prod")");
  const auto halve = [](const Value&, const Values& s) { return Values{s[0] / 2}; };
  EXPECT_ERROR(fold(graph, 0, 2, {1, 2}, halve), ArgumentError, "must return 2 values, got 1");
  EXPECT_ERROR(fold(graph, 0, 2, {to(8, DType::Int32)}, halve), DTypeError,
               "fold: accumulator 0 is int32, but the body gives it float32");
}

}  // namespace
}  // namespace detfuse::test
