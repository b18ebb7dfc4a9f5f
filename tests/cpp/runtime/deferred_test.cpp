#include "runtime/deferred.h"

#include <memory>
#include <thread>

#include "runtime/array.h"
#include "tests/cpp/runtime/support.h"

namespace detfuse::runtime {
namespace {

void defer_failure(const char* text) {
  defer([=] { throw BoundsError(text); });
}

TEST(Deferred, RaisesTheFirstFailureOnceAndDropsTheRest) {
  int runs = 0;
  defer([&] { ++runs, synchronize(Device::cpu()); });
  defer_failure("first");
  defer_failure("second");
  EXPECT_EQ(runs, 0);
  EXPECT_ERROR(raise_deferred(), BoundsError, "first");
  EXPECT_NO_THROW(raise_deferred());
  EXPECT_EQ(runs, 1);
}

TEST(Deferred, IsRaisedByAWaitAndByACopyToTheHost) {
  defer_failure("late");
  const Array array = Array::empty(DType::Int32, {2}).to(Device::cuda());
  EXPECT_ERROR(array.to(Device::cpu()), BoundsError, "late");
  defer_failure("later");
  EXPECT_ERROR(synchronize(Device::cuda()), BoundsError, "later");
}

TEST(Deferred, RunsAQueueThatGrowsTooLong) {
  defer_failure("oldest");
  for (int i = 1; i < 1024; ++i) defer([] {});
  EXPECT_ERROR(defer([] {}), BoundsError, "oldest");
}

TEST(Deferred, BelongsToOneThreadAndEndsWithIt) {
  struct LateCaller {
    ~LateCaller() { defer_failure("too late"), synchronize(Device::cpu()); }
  };
  const auto held = std::make_shared<int>();
  defer_failure("mine");
  std::thread([&] {
    thread_local const LateCaller destroyed_after_the_queue;
    EXPECT_NO_THROW(raise_deferred());
    defer([held] { throw BoundsError("theirs"); });
  }).join();
  EXPECT_EQ(held.use_count(), 1);
  EXPECT_TRUE(child_passed(start_child(raise_deferred)));
  EXPECT_ERROR(raise_deferred(), BoundsError, "mine");
}

TEST(Deferred, MayBeLeftWhenTheProcessExits) {
  EXPECT_PASSES_AFRESH(
      defer([array = Array::empty(DType::Int32, {2}, Device::cuda())] { std::abort(); }));
}

}  // namespace
}  // namespace detfuse::runtime
