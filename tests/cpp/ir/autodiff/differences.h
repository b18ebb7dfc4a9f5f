#pragma once

#include <cmath>
#include <numeric>

#include "ir/core/program.h"
#include "tests/cpp/support/fixture.h"
#include "tests/cpp/support/interpreter.h"

namespace detfuse::test {

inline Array doubles(Sizes shape, double lo = -1, double hi = 1) {
  return random(std::move(shape), lo, hi, DType::Float64);
}

/// Tests of derived gradients against finite differences of the reference interpreter.
class Differences : public OnEachDevice {
 protected:
  /// Compares the gradient of `output` by each of `inputs`, which are the graph's first parameters
  /// and float64, along a random direction. Gives the plan that computes them.
  Plan check(const Value& output, const std::vector<Value>& inputs) {
    const ir::Program forward = graph.program({output});
    const Array weights = doubles(interpret(forward, arguments)[0].shape());
    std::vector<Array> directions;
    std::vector<double> slopes;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Array x = std::get<Array>(arguments[i]);
      directions.push_back(doubles(x.shape()));
      const auto loss = [&](double step) {
        std::vector<double> moved = values_of(x);
        const std::vector<double> direction = values_of(directions[i]);
        for (size_t at = 0; at < moved.size(); ++at) moved[at] += step * direction[at];
        std::vector<Argument> changed = arguments;
        changed[i] = array_of(DType::Float64, x.shape(), moved);
        return dot(interpret(forward, changed)[0], weights);
      };
      slopes.push_back((loss(kStep) - loss(-kStep)) / (2 * kStep));
    }

    const std::vector<Value> gradients = grad({output}, inputs, {input(weights)});
    const std::vector<Array> results = run_all(gradients);
    for (size_t i = 0; i < inputs.size(); ++i) {
      EXPECT_EQ(results[i].shape(), directions[i].shape());
      EXPECT_NE(slopes[i], 0) << "input " << i << " has no effect, so nothing is tested";
      EXPECT_NEAR(dot(results[i], directions[i]), slopes[i], 1e-5 * (1 + std::abs(slopes[i])))
          << "input " << i;
    }
    return explain(gradients);
  }

  /// How many of the plan's kernels have a schedule that starts with `text`.
  static int64_t count(const Plan& plan, std::string_view text) {
    return std::ranges::count_if(
        plan.kernels, [text](const Plan::Kernel& k) { return k.schedule.starts_with(text); });
  }

  /// Whether the plan neither sorts nor scatters.
  static bool only_gathers(const Plan& plan) {
    return count(plan, "sort") + count(plan, "scatter") == 0;
  }

 private:
  static constexpr double kStep = 1e-7;

  static double dot(const Array& a, const Array& b) {
    const std::vector<double> left = values_of(a);
    return std::inner_product(left.begin(), left.end(), values_of(b).begin(), 0.0);
  }
};

}  // namespace detfuse::test

#define DETFUSE_GRADIENT_SUITE(Suite)                   \
  class Suite : public ::detfuse::test::Differences {}; \
  DETFUSE_ON_EACH_DEVICE(Suite)
