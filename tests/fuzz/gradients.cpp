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
  const long double ahead = (loss_at(kStep).value - here.value) / kStep;
  const long double behind = (here.value - loss_at(-kStep).value) / kStep;
  const long double further = (loss_at(4 * kStep).value - here.value) / (4 * kStep);
  const Dot slope(gradient, direction);
  // Curvature, a kink or a jump parts these slopes by more than it moves the first two's mean.
  const long double tolerance = std::abs(ahead - behind) + 2 * std::abs(ahead - further) +
                                kAccuracy * (1 + here.magnitude + slope.magnitude) / kStep;
  if (!std::isfinite(tolerance)) return "not at all: it is not finite";
  if (std::abs((ahead + behind) / 2 - slope.value) > tolerance) {
    throw Mismatch{"a wrong gradient", "by " + c.program.parameters[parameter].name +
                                           ", the slope is " + std::to_string(slope.value) +
                                           ", but differences give " + std::to_string(behind) +
                                           " and " + std::to_string(ahead)};
  }
  if (slope.magnitude == 0) return "with differences, and is zero";
  return tolerance < kUseful * slope.magnitude ? "with differences" : "loosely: a kink is near";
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
