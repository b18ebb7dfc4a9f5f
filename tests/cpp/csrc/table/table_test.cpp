#include <algorithm>

#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

using OpTable = Fixture;
using table::None;

Value by_name(std::string_view name, const table::Arguments& given) {
  return std::get<Value>(table::apply(name, given));
}

TEST_F(OpTable, NumbersTextAndNoneBecomeParameters) {
  const Value x = input(iota({2, 3}));
  const Value scaled = by_name("mul", {x, 0.5});
  const auto out = run_all({by_name("sum", {scaled, int64_t{1}, true, std::string("float64")}),
                            by_name("sum", {x, None{}, None{}, None{}}),
                            by_name("reshape", {x, table::Arguments{int64_t{-1}, x.size(0)}})});
  EXPECT_TRUE(holds(out[0], {2, 1}, {1.5, 6}));
  EXPECT_EQ(out[0].dtype(), DType::Float64);
  EXPECT_TRUE(holds(out[1], {}, {15}));
  EXPECT_TRUE(holds(out[2], {3, 2}, {0, 1, 2, 3, 4, 5}));
}

TEST_F(OpTable, ASubscriptHoldsSlicesAnEllipsisAndNewAxes) {
  const table::Arguments entries{None{}, Ellipsis{}, table::Range{{None{}, None{}, int64_t{2}}}};
  const Value part = by_name("index", {input(iota({2, 3})), entries, std::string("raise"), 0.0});
  EXPECT_TRUE(holds(run(part), {1, 2, 2}, {0, 2, 3, 5}));
}

TEST_F(OpTable, AStructComesBackAsItsMembers) {
  const Value x = input(floats({1, 4}, {3, 7, 5, 5}));
  const auto out = run_all(std::get<std::vector<Value>>(table::apply(
      "max_pool", {x, int64_t{1}, int64_t{2}, None{}, int64_t{0}, int64_t{1}, false})));
  EXPECT_TRUE(holds(out[0], {1, 2}, {7, 5}));
  EXPECT_TRUE(holds(out[1], {1, 2}, {1, 2}));
}

TEST_F(OpTable, ABodyMayItselfCallOpsByName) {
  const table::Body squares([](const std::vector<table::Result>& given) -> table::Argument {
    return by_name("square", {std::get<std::vector<Value>>(given[0])[0]});
  });
  const Value result = by_name("compute", {graph, integer(4), squares, std::string("squares")});
  EXPECT_TRUE(holds(run(result), {4}, {0, 1, 4, 9}));
}

TEST_F(OpTable, ACallThatDoesNotFitIsRefused) {
  const Value x = input(iota({3}));
  EXPECT_ERROR(by_name("exp", {std::string("x")}), table::KindError,
               "exp: expected a tensor or a number, got str");
  EXPECT_ERROR(by_name("unsqueeze", {x, x}), table::KindError,
               "expected an integer, got a float32 tensor");
  EXPECT_ERROR(by_name("exp", {table::Foreign{"dict"}}), table::KindError, "got dict");
  EXPECT_ERROR(by_name("exp", {x, x}), InternalError, "wrong number of arguments");
  EXPECT_THROW(by_name("convolve", {x}), std::out_of_range);
}

TEST_F(OpTable, NamesAreListedInOrder) {
  const auto names = table::names();
  EXPECT_TRUE(std::ranges::is_sorted(names));
  for (const std::string_view name : {"add", "einsum", "max_pool", "nms"}) {
    EXPECT_TRUE(std::ranges::binary_search(names, name)) << name;
  }
}

}  // namespace
}  // namespace detfuse::test
