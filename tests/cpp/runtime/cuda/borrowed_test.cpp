// Arguments whose owners a call must hold until its kernels have run.

#include "runtime/cuda/borrowed.h"

#include "tests/cpp/runtime/application.h"
#include "tests/cpp/runtime/pipelines.h"

namespace detfuse::test {
namespace {

class Holding : public Fixture {
 protected:
  Device device() const override { return Device::cuda(); }

  /// As PyTorch's tensors arrive.
  static Array stream_ordered(const Array& array) {
    const auto release = [](void* kept) { delete static_cast<Array*>(kept); };
    return {array.data(),   array.dtype(),
            array.shape(),  {},
            array.device(), runtime::stream_ordered_owner(new Array(array), release),
            array.stream()};
  }

  /// Whether a call on `stream` still has the owner of `item` when it returns. It must have let
  /// go after a wait.
  bool is_held(Array item, Stream stream) const {
    const std::weak_ptr<void> owner = item.owner();
    const Array result = joined()({std::vector{std::move(item)}}, {.stream = stream})[0];
    const bool held = !owner.expired();
    EXPECT_TRUE(holds(host(result), {4}, {-1, 10, 20, -3}));
    EXPECT_TRUE(owner.expired());
    return held;
  }
};

TEST_F(Holding, OnlyMemoryThatNoStreamKeepsSafeIsHeld) {
  const Stream own = make_stream();
  const Stream other = make_stream();
  const auto item = [&] { return kTable.to(device(), own); };
  EXPECT_TRUE(is_held(borrowed(item()), own));
  EXPECT_TRUE(is_held(stream_ordered(item()), other));
  EXPECT_FALSE(is_held(stream_ordered(item()), own));
  EXPECT_FALSE(is_held(item(), other));
  destroy(own);
  destroy(other);
}

TEST_F(Holding, AnOwnerOutlivesItsKernelsWhicheverDriverCallFails) {
  if (!cudouble::double_loaded()) GTEST_SKIP() << "it needs the driver double's controls";
  const Pipeline pipeline = joined();
  pipeline({std::vector{kTable.to(device())}});
  const auto lend = [&] {
    CUdeviceptr block = 0;
    as_application([&] { return CUDOUBLE(cuMemAlloc)(&block, 16); });
    const auto free = [block](void*) {
      as_application([&] { return CUDOUBLE(cuMemFree)(block); });
    };
    void* const data = reinterpret_cast<void*>(block);
    return borrowed(Array(data, DType::Float32, {4}, {}, device(), {data, free}));
  };
  Array item = lend();
  const auto check = [&] {
    const std::weak_ptr<void> owner = std::exchange(item, lend()).owner();
    EXPECT_STREQ(CUDOUBLE(cudouble_fault)(), "");
    empty_cache();
    EXPECT_TRUE(owner.expired());
  };
  EXPECT_GT(fail_each_call(
                2, [&] { pipeline({std::vector{item}}); }, check),
            10);
}

TEST(CurrentDevice, IsThatOfTheThreadsContext) {
  if (cuda_device_count() < 2) GTEST_SKIP() << "it needs two devices";
  CUcontext context = nullptr;
  CUDOUBLE(cuDevicePrimaryCtxRetain)(&context, 1);
  CUDOUBLE(cuCtxPushCurrent)(context);
  EXPECT_EQ(Device::cuda(), Device::cuda(1));
  CUDOUBLE(cuCtxPopCurrent)(&context);
  EXPECT_EQ(Device::cuda(), Device::cuda(0));
}

}  // namespace
}  // namespace detfuse::test
