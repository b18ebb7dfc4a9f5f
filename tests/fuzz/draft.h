#pragma once

#include <random>

#include "csrc/detfuse.h"
#include "tests/fuzz/purpose.h"
#include "tests/fuzz/recipe.h"

namespace detfuse::fuzz {

using Sizes = std::vector<int64_t>;
using Values = std::vector<Value>;

/// A random program under construction, with its arguments, and what steps make more of it from.
class Draft {
 public:
  /// Reads the settings, and makes the first value.
  Draft(Choices& choices, Purpose purpose);

  int64_t between(int64_t least, int64_t most) { return choices_.between(least, most); }
  bool one_in(int64_t count) { return choices_.one_in(count); }
  template <class T>
  T pick(std::initializer_list<T> options) {
    return choices_.pick(options);
  }

  /// Draws the seed of the data that follows.
  void reseed();

  // Sizes and types.

  /// Small, and often 0, 1 or odd.
  int64_t size();
  /// What a size is for the arguments, without fixing it; its capacity if it comes from data.
  static int64_t most(const Value& size);
  static Sizes most(const Shape& shape);
  int64_t axis_of(const Value& x) { return between(0, x.rank() - 1); }
  DType any_type();
  DType real_type();
  DType index_type() { return pick({DType::Int64, DType::Int32}); }

  // Values made so far.

  /// One of them, most often the latest. It has an axis, and is cropped so that a step may do
  /// `growth` times as much work as it has elements.
  Value operand(int64_t growth = 1);
  /// The same, as floats, with `rank` axes.
  Value real_operand(int64_t rank, int64_t growth = 1);
  Value as_real(const Value& x);
  static Value as_rank(const Value& x, int64_t rank);
  /// How many elements a step may visit.
  int64_t budget() const { return large ? 70'000 : 2000; }

  // New arguments.

  // Each is a literal or a scalar argument.
  Value integer(int64_t value);
  Value real(double value);
  Value number(int64_t least, int64_t most) { return integer(between(least, most)); }
  /// Numbers in [lo, hi). Most lie on a coarse grid, so that ties are common and sums exact. Now
  /// and then some are the extremes of `type`, or not finite, unless they must be `tame`.
  std::vector<double> numbers(int64_t count, double lo, double hi, DType type, bool tame = false);
  /// With random strides and a random offset.
  Array array(const Sizes& shape, DType type, const std::vector<double>& elements);
  Array array(const Sizes& shape, double lo, double hi, DType type, bool tame = false);
  Value input(const Array& array);
  List input(const std::vector<Array>& items);
  Value data(const Sizes& shape, double lo, double hi, DType type, bool tame = false);
  /// `data` that gradients are taken by, if it is of floats.
  Value variable(const Sizes& shape, double lo, double hi, DType type);
  /// Like `variable`, or a formula if the shape comes from data.
  Value filling(const Shape& shape, double lo, double hi, DType type);
  /// Indices into an axis of `size`. Some are out of range if they are `loose`, and now and then
  /// even if not.
  Value indices(const Shape& shape, const Value& size, bool loose);

  const Purpose purpose;
  /// Whether sizes are large enough for many tiles and blocks, and for split reductions.
  bool large = false;
  Graph graph{"fuzz"};
  std::vector<Argument> arguments;
  Values values;
  /// Each with its place among the arguments.
  std::vector<std::pair<size_t, Value>> variables;

 private:
  Sizes first_shape();
  Sizes strides_for(const Sizes& shape);
  std::string next_name() const { return "arg" + std::to_string(arguments.size()); }

  Choices& choices_;
  std::mt19937_64 random_;
};

/// One kind of op, which makes a value from those of a draft.
struct Step {
  const char* name;
  int weight;
  Value (*make)(Draft&);
  /// Whether its gradient is the true derivative, by every value that it may read.
  bool differentiable = true;
};

std::vector<Step> map_steps();
std::vector<Step> loop_steps();
std::vector<Step> stage_steps();
std::vector<Step> detection_steps();

}  // namespace detfuse::fuzz
