// Ending work that has no end of its own. tests/python/runtime/test_interrupts.py has whole calls.

#include "runtime/support/interrupt.h"

#include <gtest/gtest.h>

#include <atomic>

#include "runtime/cpu/compute.h"
#include "runtime/deferred.h"
#include "runtime/support/threads.h"
#include "tests/cpp/runtime/application.h"

namespace detfuse::test {
namespace {

using runtime::cpu::compute;
using runtime::cpu::compute_in_parallel;

class Interrupts : public testing::Test {
 protected:
  struct Stop {};

  void SetUp() override {
    started = stops = false;
    checks = 0;
    runtime::set_interrupt_check(pthread_self(), [] {
      if (!started) return;
      ++checks;
      if (stops) throw Stop{};
    });
  }
  void TearDown() override { runtime::set_interrupt_check({}, nullptr); }

  static void spin_until_checks(int count) {
    for (started = true; checks < count;) {
    }
  }

  static inline std::atomic<bool> started;
  static inline std::atomic<bool> stops;
  static inline std::atomic<int> checks;
};

TEST_F(Interrupts, ACheckThatReturnsLetsTheWorkGoOn) {
  int finished = 0;
  compute([&] {
    spin_until_checks(2);
    ++finished;
  });
  EXPECT_EQ(finished, 1);
}

TEST_F(Interrupts, ACheckThatThrowsEndsEveryThreadAndTheWorkAroundThem) {
  stops = true;
  bool went_on = false;
  const auto nested = [&] {
    compute_in_parallel(64, [](int64_t, int64_t) { spin_until_checks(INT32_MAX); });
    went_on = true;
  };
  EXPECT_THROW(compute(nested), Stop);
  EXPECT_FALSE(went_on);
  EXPECT_EQ(checks, 1);
}

TEST_F(Interrupts, ACallerThatOnlyWaitsForItsHelpersIsStillInterrupted) {
  if (runtime::thread_count() == 1) GTEST_SKIP() << "it needs two threads";
  stops = true;
  std::atomic<bool> helper_began = false;
  const auto body = [&](int64_t, int64_t) {
    if (!runtime::is_interruptible()) {
      helper_began = true;
      spin_until_checks(INT32_MAX);
    }
    while (!helper_began) {
    }
  };
  EXPECT_THROW(compute_in_parallel(2, body), Stop);
}

TEST_F(Interrupts, AWaitForAStreamEnds) {
  if (!cudouble::double_loaded()) GTEST_SKIP() << "it needs the driver double's stall";
  synchronize(Device::cuda());
  started = stops = true;
  CUDOUBLE(cudouble_stall)(5000);
  EXPECT_THROW(synchronize(Device::cuda()), Stop);
  CUDOUBLE(cudouble_stall)(0);
}

}  // namespace
}  // namespace detfuse::test
