#include <cmath>

#include "ir/analysis/verifier.h"
#include "ir/passes/copy.h"
#include "ir/support/error.h"
#include "tests/cpp/support/arrays.h"
#include "tests/cpp/support/interpreter.h"
#include "tests/fuzz/generator.h"
#include "tests/fuzz/subjects.h"

namespace detfuse::fuzz {
namespace {

constexpr double kStep = 0x1p-24;
constexpr double kFinerStep = 0x1p-31;
/// A float64 program is taken to be accurate to this, relative to its terms.
constexpr double kAccuracy = 0x1p-44;
/// A comparison that is looser than this, relative to the slope's terms, shows nothing.
constexpr double kUseful = 1e-3;

/// A sum of products, and that of their magnitudes.
struct Dot {
  Dot(const Array& a, const Array& b) {
    const std::vector<double> left = test::values_of(a);
    const std::vector<double> right = test::values_of(b);
    for (size_t i = 0; i < left.size(); ++i) {
      value += left[i] * right[i];
      magnitude += std::abs(left[i] * right[i]);
    }
  }
  long double value = 0;
  long double magnitude = 0;
};

/// A slope that finite differences give.
struct Difference {
  bool admits(long double other) const { return std::abs(other - slope) <= tolerance; }
  long double slope = 0;
  long double tolerance = 0;
};

/// Compares a gradient with the loss's slope in a random direction, and says how that went.
std::string check(const Case& c, size_t parameter, const Array& gradient) {
  const Loss& loss = *c.loss;
  std::vector<Argument> arguments = c.arguments;
  arguments.resize(loss.forward.parameters.size());
  const Array x = std::get<Array>(arguments[parameter]);
  if (gradient.shape() != x.shape()) throw Mismatch{"a wrong shape", std::to_string(parameter)};
  const Array direction = test::random(x.shape(), -1, 1, DType::Float64);
  // The interpreter would work out the surrogates too, and some take quadratic time.
  const ir::Program forward = ir::without_surrogates(loss.forward);
  const auto loss_at = [&](double step) {
    std::vector<double> moved = test::values_of(direction);
    std::ranges::transform(moved, test::values_of(x), moved.begin(),
                           [step](double along, double from) { return from + step * along; });
    arguments[parameter] = test::array_of(DType::Float64, x.shape(), moved);
    const Array y = test::interpret(forward, arguments)[0];
    if (y.shape() != loss.weights.shape()) throw ShapeError("the step changes a size");
    return Dot(y, loss.weights);
  };

  const Dot here = loss_at(0);
  const Dot slope(gradient, direction);
  const auto differences = [&](double step) {
    const long double ahead = (loss_at(step).value - here.value) / step;
    const long double behind = (here.value - loss_at(-step).value) / step;
    const long double further = (loss_at(4 * step).value - here.value) / (4 * step);
    // Curvature, a kink or a jump parts these slopes by more than it moves the first two's mean.
    return Difference{(ahead + behind) / 2,
                      std::abs(ahead - behind) + 2 * std::abs(ahead - further) +
                          kAccuracy * (1 + here.magnitude + slope.magnitude) / step};
  };
  Difference found = differences(kStep);
  if (!std::isfinite(found.tolerance)) return "not at all: it is not finite";
  if (!found.admits(slope.value)) {
    // A staircase or a sawtooth that is finer than the step looks like a smooth slope. Only a
    // shorter step that contradicts the first one takes its place.
    const Difference finer = differences(kFinerStep);
    if (!finer.admits(found.slope)) found = finer;
  }
  if (!found.admits(slope.value)) {
    throw Mismatch{"a wrong gradient", "by " + c.program.parameters[parameter].name +
                                           ", the slope is " + std::to_string(slope.value) +
                                           ", but differences give " + std::to_string(found.slope)};
  }
  if (slope.magnitude == 0) return "with differences, and is zero";
  return found.tolerance < kUseful * slope.magnitude ? "with differences"
                                                     : "loosely: a kink is near";
}

void examine(Choices& choices, Features& features) {
  const Case c = generate(choices, Purpose::Smooth);
  ir::verify(c.program);
  test::reseed(0);
  if (!c.loss) return void(features.insert("compared not at all: no gradient passes"));
  try {
    const std::vector<test::Estimate> results = test::estimate(c.program, c.arguments);
    for (size_t i = 0; i < results.size(); ++i) {
      features.insert("compared " + check(c, c.loss->variables[i], results[i].values));
    }
    for (const std::string& step : c.steps) features.insert("step: " + step);
  } catch (const test::Undecided&) {
    features.insert("compared not at all: the interpreter is undecided");
  } catch (const BoundsError&) {
    features.insert("compared not at all: an index is out of range");
  } catch (const ShapeError&) {
    features.insert("compared not at all: sizes do not fit");
  }
}

}  // namespace

Subject gradients() {
  return {"gradients", 1, 5,
          [](Choices& choices) { return to_string(generate(choices, Purpose::Smooth)); }, examine};
}

}  // namespace detfuse::fuzz
