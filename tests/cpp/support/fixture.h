#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "csrc/detfuse.h"
#include "tests/cpp/support/arrays.h"

namespace detfuse::test {

/// The fixture of every test that uses the library's memory. It starts with an empty allocator
/// cache, poisons new buffers, and fails the test if memory is still in use at its end. Tests on
/// it directly run on the CPU.
///
/// A test declares inputs by example, builds values from them, and calls `run`:
///
///     const Value x = input(floats({2}, {1, 2}));
///     EXPECT_TRUE(holds(run(x * 3), {2}, {3, 6}));
class Fixture : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;
  virtual Device device() const { return Device::cpu(); }

  // Each adds a parameter to `graph`, with its sizes free, and its argument to `arguments`.
  Value input(const Array& example);
  List input_list(const std::vector<Array>& example);
  Value integer(int64_t example);
  Value real(double example);
  /// Starts another graph.
  void reset();

  /// Verifies and compiles `program`, calls it on `device()`, and fails the test unless the
  /// reference interpreter gives the same. Arguments and results are host arrays. If the call
  /// throws, the interpreter must have thrown the same, and the error is passed on.
  std::vector<Array> run(const ir::Program& program, const std::vector<Argument>& host_arguments);
  /// The same, for values of `graph` and `arguments`.
  std::vector<Array> run_all(const std::vector<Value>& outputs);
  Array run(const Value& output) { return run_all({output})[0]; }
  /// The plan on `device()` for `arguments`.
  Plan explain(const std::vector<Value>& outputs);

  /// Copies host arrays to `device()`, with their strides.
  std::vector<Argument> on_device(const std::vector<Argument>& host_arguments) const;

  Graph graph{"test"};
  std::vector<Argument> arguments;
  /// How far float32 results may be from the interpreter's, as `same` measures it, since sums may
  /// be taken in another order. It is scaled to the precision of other types. 0 asks for equality.
  double tolerance = 1e-5;

 private:
  size_t bytes_at_start_ = 0;
};

/// Runs each TEST_P on the CPU and on CUDA: the GPU if there is one, else the driver double.
class OnEachDevice : public Fixture, public testing::WithParamInterface<Device> {
 protected:
  Device device() const override { return GetParam(); }
};

std::string name_of_device(const testing::TestParamInfo<Device>& info);

/// Whether `action` throws a `Failure` whose message contains `text`.
template <class Failure>
testing::AssertionResult throws(const std::function<void()>& action, std::string_view text) {
  try {
    action();
  } catch (const Error& error) {
    if (dynamic_cast<const Failure*>(&error) == nullptr) {
      return testing::AssertionFailure() << "it threw another type of error: " << error.what();
    }
    if (std::string_view(error.what()).find(text) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "its message is: " << error.what();
  }
  return testing::AssertionFailure() << "it threw nothing";
}

}  // namespace detfuse::test

namespace detfuse {
// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest fixes this name.
inline void PrintTo(const Device& device, std::ostream* out) { *out << device.name(); }
}  // namespace detfuse

/// Runs the TEST_Ps of a suite that derives from OnEachDevice.
#define DETFUSE_ON_EACH_DEVICE(Suite)                                                            \
  INSTANTIATE_TEST_SUITE_P(, Suite,                                                              \
                           testing::Values(::detfuse::Device::cpu(), ::detfuse::Device::cuda()), \
                           ::detfuse::test::name_of_device)

/// Declares such a suite, and runs them.
#define DETFUSE_DEVICE_SUITE(Suite)                      \
  class Suite : public ::detfuse::test::OnEachDevice {}; \
  DETFUSE_ON_EACH_DEVICE(Suite)

#define EXPECT_ERROR(statement, Failure, text) \
  EXPECT_TRUE(::detfuse::test::throws<Failure>([&] { static_cast<void>(statement); }, text))
