#include <algorithm>
#include <regex>
#include <typeinfo>

#include "ir/core/printer.h"
#include "ir/support/error.h"
#include "runtime/pipeline.h"
#include "scheduler/analysis/audit.h"
#include "tests/cpp/support/arrays.h"
#include "tests/cpp/support/guard_pages.h"
#include "tests/cpp/support/interpreter.h"
#include "tests/cpp/support/rounding.h"
#include "tests/double/client.h"
#include "tests/fuzz/generator.h"
#include "tests/fuzz/subjects.h"

namespace detfuse::fuzz {
namespace {

using test::Estimate;

/// Beyond this a padded call is made as a plain one, since capacities can be vast.
constexpr int64_t kMostPaddedBytes = 4 << 20;
/// CUDA's float64 functions are within 2 ulp of the truth, and the host's within 1.
constexpr int kGpuUlps = 3;

/// The results of a call, or its error.
template <class Output>
struct Result {
  std::vector<Output> outputs;
  std::string error;

  template <class Call>
  explicit Result(Call call) {
    try {
      outputs = call();
    } catch (const BoundsError& failure) {
      error = std::string("BoundsError: ") + failure.what();
    } catch (const ShapeError& failure) {
      error = std::string("ShapeError: ") + failure.what();
    }
  }
};

/// The part of a padded output that is within its lengths. The rest must be padding.
Array trimmed(const Padded& padded, size_t output) {
  const Array whole = padded.outputs[output].to(Device::cpu());
  test::Sizes shape = whole.shape();
  for (const Padded::Length& length : padded.lengths) {
    if (length.output != output) continue;
    shape[length.axis] = test::numbers_of(length.value)[0].bits;
    if (shape[length.axis] < 0 || shape[length.axis] > whole.shape()[length.axis])
      throw Mismatch{"a length beyond its capacity", "output " + std::to_string(output)};
  }
  const Array part(whole.data(), whole.dtype(), shape, whole.strides(), whole.device(),
                   whole.owner());
  const ir::Number padding{whole.dtype() == DType::Int64 ? -1 : 0};
  const auto others = [&](const Array& array) {
    return array.numel() - std::ranges::count(test::numbers_of(array), padding);
  };
  if (others(whole) != others(part))
    throw Mismatch{"wrong padding", "output " + std::to_string(output)};
  return part;
}

std::vector<Array> call(const Pipeline& pipeline, const std::vector<Argument>& arguments,
                        const CallOptions& options, bool padded) {
  if (!padded) return pipeline(arguments, options);
  const Padded result = pipeline.run_padded(arguments, options);
  const bool flagged = test::numbers_of(result.status)[0].bits != 0;
  try {
    result.check();
  } catch (const Error& error) {
    if (!flagged) throw Mismatch{"a wrong status", std::string("0, but ") + error.what()};
    throw;
  }
  if (flagged) throw Mismatch{"a wrong status", "not 0, but nothing failed"};
  std::vector<Array> outputs;
  for (size_t i = 0; i < result.outputs.size(); ++i) outputs.push_back(trimmed(result, i));
  return outputs;
}

void compare(const Array& actual, const Estimate& expected, const std::string& name) {
  const DType type = actual.dtype();
  if (type != expected.values.dtype() || actual.shape() != expected.values.shape()) {
    throw Mismatch{"a wrong shape", name + ": " + test::same(actual, expected.values).message()};
  }
  const std::vector<ir::Number> got = test::numbers_of(actual);
  const std::vector<ir::Number> wanted = test::numbers_of(expected.values);
  for (size_t i = 0; i < got.size(); ++i) {
    const double slack = expected.slacks.empty() ? 0 : expected.slacks[i];
    if (test::Rounded{wanted[i], slack}.admits(got[i], type)) continue;
    throw Mismatch{"a wrong value", "element " + std::to_string(i) + " of " + name + " is " +
                                        ir::to_string(got[i], type) + ", expected " +
                                        ir::to_string(wanted[i], type) + " to within " +
                                        testing::PrintToString(slack)};
  }
}

void compare(const Result<Array>& actual, const Result<Estimate>& expected) {
  if (actual.error != expected.error) {
    throw Mismatch{"a wrong error",
                   "got '" + actual.error + "', expected '" + expected.error + "'"};
  }
  for (size_t i = 0; i < expected.outputs.size(); ++i) {
    compare(actual.outputs.at(i), expected.outputs[i], "output " + std::to_string(i));
  }
}

/// Nothing if rounding decides too much, or for a backward pass whose forward pass raises.
std::optional<Result<Estimate>> expectation(const Case& c, int ulps) {
  try {
    if (c.forward) {
      const std::vector<Argument> given(c.arguments.begin(), c.arguments.end() - 1);
      const Result<Estimate> forward([&] { return test::estimate(*c.forward, given, ulps); });
      if (forward.error.starts_with("BoundsError")) return std::nullopt;
    }
    return Result<Estimate>([&] { return test::estimate(c.program, c.arguments, ulps); });
  } catch (const test::Undecided&) {
    return std::nullopt;
  }
}

/// How sharp a comparison with `expected` is.
std::string sharpness(const std::optional<Result<Estimate>>& expected) {
  if (!expected) return "not at all: its results are open";
  if (!expected->error.empty())
    return "by its " + expected->error.substr(0, expected->error.find(':'));
  double most = 0;
  bool empty = true;
  for (const Estimate& output : expected->outputs) {
    empty = empty && output.values.numel() == 0;
    for (const double slack : output.slacks) most = std::max(most, slack);
  }
  if (most == test::kUnknown) return "in part: rounding leaves elements open";
  return empty ? "by its empty shape" : most > 0 ? "within its rounding" : "bit for bit";
}

void note(const Plan& plan, Features& features) {
  static const std::regex kNumber("[0-9]+( x [0-9]+)*");
  for (const Plan::Kernel& kernel : plan.kernels) {
    const std::string mapping = kernel.schedule.substr(0, kernel.schedule.find(';'));
    const bool tiled = mapping.find("that keep") != std::string::npos;
    features.insert("schedule: " + (tiled ? "tiled" : std::regex_replace(mapping, kNumber, "N")));
    if (kernel.reason.find("is split") != std::string::npos) features.insert("schedule: split");
    if (kernel.ops == std::vector<std::string>{"repack"}) features.insert("schedule: repack");
    if (kernel.blocks > 1) features.insert("plan: several blocks");
  }
  if (!plan.checks.empty()) features.insert("plan: run-time checks");
  if (!plan.lengths.empty()) features.insert("plan: sizes from data");
  if (plan.index_bits == 64) features.insert("plan: 64-bit indices");
}

bool is_affordable(const Plan& padded) {
  static const std::regex kVast("at most [0-9]{8}");
  return padded.scratch_bytes <= kMostPaddedBytes - padded.output_bytes &&
         std::ranges::none_of(padded.lengths, [](const std::string& length) {
           return std::regex_search(length, kVast);
         });
}

/// Nothing if the call is refused.
std::optional<Plan> plan_of(const Pipeline& pipeline, const std::vector<Argument>& arguments,
                            bool padded) {
  try {
    return pipeline.explain(arguments, {}, padded);
  } catch (const ShapeError&) {
  } catch (const ArgumentError&) {
  }
  return std::nullopt;
}

void examine(const Case& c, Device device, Features& features) {
  const bool is_double = device.is_cuda() && cudouble::double_loaded();
  // With none, it must still run without a fault.
  const std::optional<Result<Estimate>> expected =
      expectation(c, device.is_cuda() && !is_double ? kGpuUlps : 0);

  poison_new_memory(true);
  scheduler::audit_proofs(c.audited);
  const Pipeline pipeline(c.program);
  std::vector<Argument> arguments = c.arguments;
  if (device.is_cuda())
    test::for_each_array(arguments, [&](Array& a) { a = test::as_aligned_on(a, device); });
  std::optional<Plan> plan = c.padded ? plan_of(pipeline, arguments, true) : std::nullopt;
  const bool padded = plan && is_affordable(*plan);
  if (!padded) plan = plan_of(pipeline, arguments, false);

  const auto check = [&](const std::vector<Argument>& given, Allocator* allocator) {
    const Result<Array> actual(
        [&] { return call(pipeline, given, {.allocator = allocator}, padded); });
    if (is_double && *CUDOUBLE(cudouble_fault)() != '\0')
      throw Mismatch{"a fault", CUDOUBLE(cudouble_fault)()};
    if (expected) compare(actual, *expected);
  };
  if (device.is_cuda()) {
    check(arguments, nullptr);
  } else {
    for (const test::Flush flush : {test::Flush::Start, test::Flush::End}) {
      test::GuardPages pages(flush);
      check(pages.copy(arguments), &pages);
    }
  }

  features.insert("compared " + sharpness(expected));
  for (const std::string& step : c.steps) features.insert("step: " + step);
  if (plan) note(*plan, features);
  if (padded) features.insert("plan: padded");
  if (c.audited) features.insert("plan: proofs audited");
}

}  // namespace

Subject programs_on(Device device) {
  return {device.is_cuda() ? "cuda" : "cpu", 1, 4,
          [](Choices& choices) { return to_string(generate(choices)); },
          [device](Choices& choices, Features& features) {
            examine(generate(choices), device, features);
          }};
}

}  // namespace detfuse::fuzz
