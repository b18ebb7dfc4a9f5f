// The C interface's plain and prepared calls.

#include "csrc/c_api/support.h"
#include "tests/cpp/csrc/c_api/client.h"
#include "tests/cpp/runtime/application.h"

namespace detfuse::test::client {
namespace {

using testing::ElementsAre;

/// On CUDA, all its work is on a stream that the default one does not order.
class CCalls : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (device().is_cuda()) stream = make_stream();
    options.stream = stream.handle;
  }
  void TearDown() override {
    EXPECT_TRUE(succeeds(detfuse_synchronize(dlpack_device(device()), stream.handle)));
    OnEachDevice::TearDown();
    if (device().is_cuda()) destroy(stream);
  }

  Inputs inputs(const std::vector<double>& values, const std::vector<int64_t>& indices) const {
    return {values, indices, device(), stream};
  }
  DetfuseStatus call(const Inputs& given, Results& results) const {
    return detfuse_call(pick.get(), &given.arguments, &options, results.at, 2);
  }
  std::vector<double> values(const DLTensor& tensor) const { return read(tensor, stream); }

  FunctionHandle pick = load_pick();
  Stream stream;
  DetfuseCallOptions options{.size = sizeof(DetfuseCallOptions)};
};
DETFUSE_ON_EACH_DEVICE(CCalls);

TEST_P(CCalls, ResultsHaveSizesFromDataAndOutliveTheFunction) {
  Results some, none;
  ASSERT_TRUE(succeeds(call(inputs({1, -2, 3, -4}, {3, 0}), some)));
  ASSERT_TRUE(succeeds(call(inputs({}, {}), none)));
  pick.reset();
  EXPECT_THAT(values(some[0]), ElementsAre(-40, 10));
  EXPECT_THAT(values(some[1]), ElementsAre(1, 3));
  EXPECT_EQ(device_from_dlpack(some[1].device), device());
  EXPECT_EQ(detfuse_handle_of(some.at[1]), nullptr);
  EXPECT_EQ(none[1].shape[0], 0);
}

TEST_P(CCalls, ABadIndexGivesItsCodeAndNoResultsAndTheNextCallWorks) {
  Results results;
  DLManagedTensor stale{};
  results.at[0] = &stale;
  EXPECT_TRUE(fails(call(inputs({1, 2}, {0, 7}), results), DETFUSE_BOUNDS_ERROR, "is 7"));
  ASSERT_THAT(results.at, ElementsAre(nullptr, nullptr));
  ASSERT_TRUE(succeeds(call(inputs({1, 2}, {0, 1}), results)));
  EXPECT_THAT(values(results[0]), ElementsAre(10, 20));
}

TEST_P(CCalls, ResultsLieInTheCallersMemoryUntilTheyAreDeleted) {
  Lender lender;
  options.allocator = &lender.allocator;
  {
    Results results;
    ASSERT_TRUE(succeeds(call(inputs({1, -2, 3}, {2, 2}), results)));
    ASSERT_EQ(lender.live.size(), 2U);
    for (const int i : {0, 1}) {
      const Lender::Block& block = *lender.live.at(detfuse_handle_of(results.at[i]));
      EXPECT_EQ(block.memory.data(), results[i].data);
      EXPECT_EQ(block.request.result, i);
      EXPECT_EQ(block.request.stream, stream.handle);
      EXPECT_EQ(dtype_from_dlpack(block.request.dtype), DType::Float32);
      // A GPU does not wait for the number of positives before it allocates.
      const bool is_exact = i == 0 || !device().is_cuda();
      EXPECT_EQ(block.request.is_exact, is_exact);
      EXPECT_THAT(block.shape, ElementsAre(is_exact ? 2 : 3));
    }
    EXPECT_THAT(values(results[1]), ElementsAre(1, 3));
  }
  EXPECT_TRUE(lender.live.empty());
}

TEST_P(CCalls, AnAllocatorThatFailsAtAnyPointGetsItsMemoryBack) {
  const Inputs given = inputs({1, -2, 3}, {2, 2});
  for (const int room : {0, 1, 2}) {
    Lender lender{.room = room};
    options.allocator = &lender.allocator;
    Results results;
    EXPECT_TRUE(fails(call(given, results), DETFUSE_OUT_OF_MEMORY, "the allocator has none"));
    EXPECT_TRUE(lender.live.empty());
  }
}

TEST_P(CCalls, GroupsOfArgumentsMeetTheirParametersInOrder) {
  using Kind = Function::Parameter::Kind;
  const DetfuseFunction function(Function(
      "mix",
      {{"a", Kind::Real}, {"parts", Kind::List}, {"n", Kind::Size}, {"x"}, {"k", Kind::Integer}},
      [](Graph&, const table::Arguments& inputs) {
        const auto at = [&](size_t i) { return std::get<Value>(inputs[i]); };
        return std::vector{cat(std::get<List>(inputs[1])) * at(0) + at(2) * at(3) - at(4)};
      }));
  const std::vector<Array> arrays{iota({2}).to(device(), stream), iota({1}).to(device(), stream),
                                  longs({}, {100}), floats({3}, {1, 2, 3}).to(device(), stream)};
  std::vector<DLTensor> tensors;
  for (const Array& array : arrays) tensors.push_back(to_dlpack(array));
  const int64_t k = 7;
  const double a = 0.5;
  size_t length = 2;
  const DetfuseArguments given{sizeof given, tensors.data(), 4, &k, 1, &a, 1, &length, 1};
  const auto call_with = [&](size_t list_length, Results& results) {
    length = list_length;
    return detfuse_call(&function, &given, &options, results.at, 1);
  };
  Results results;
  EXPECT_TRUE(refused(call_with(3, results), "takes 5 tensors"));
  EXPECT_TRUE(refused(call_with(0, results), "the list parts cannot have 0"));
  EXPECT_TRUE(refused(call_with(SIZE_MAX, results), "of the 4 tensors"));
  ASSERT_TRUE(succeeds(call_with(2, results)));
  EXPECT_THAT(values(results[0]), ElementsAre(93, 193.5, 293));
}

TEST_P(CCalls, ADeferredFailureHasACodeOfItsOwn) {
  const DetfuseFunction function(
      Function("look_up", {{"x"}, {"index"}, {"scale", Function::Parameter::Kind::Real}},
               [](Graph&, const table::Arguments& inputs) {
                 return std::vector{std::get<Value>(inputs[0])(std::get<Value>(inputs[1]))};
               }));
  options.defer_checks = 1;
  const Inputs given = inputs({1, 2}, {0, 7});
  Results results;
  const DetfuseStatus status = detfuse_call(&function, &given.arguments, &options, results.at, 1);
  if (!device().is_cuda()) {
    EXPECT_TRUE(fails(status, DETFUSE_BOUNDS_ERROR, "is 7"));
    return;
  }
  EXPECT_TRUE(succeeds(status));
  EXPECT_TRUE(fails(detfuse_synchronize(given.tensors[0].device, stream.handle),
                    DETFUSE_DEFERRED_BOUNDS_ERROR, "is 7"));
}

TEST_P(CCalls, CopiesGoToTheDeviceWithinItAndBack) {
  const Array source = iota({2, 3}), back = filled({2, 3}, 9);
  const DLTensor from = to_dlpack(source), to = to_dlpack(back);
  Results made;
  for (DLManagedTensor*& tensor : made.at) {
    ASSERT_TRUE(succeeds(
        detfuse_empty(from.dtype, from.shape, 2, dlpack_device(device()), stream.handle, &tensor)));
  }
  EXPECT_TRUE(succeeds(detfuse_copy(&made[0], &from, stream.handle)));
  EXPECT_TRUE(succeeds(detfuse_copy(&made[1], &made[0], stream.handle)));
  EXPECT_TRUE(succeeds(detfuse_copy(&to, &made[1], stream.handle)));
  EXPECT_TRUE(same(back, source));
}

TEST_P(CCalls, APreparedCallServesSmallerSizesAndReplays) {
  Inputs largest = inputs({0, 0, 0, 0, 0, 0}, {0, 0, 0});
  for (DLTensor& tensor : largest.tensors) tensor.data = nullptr;
  DetfusePrepared* prepared = nullptr;
  const DetfusePreparedInfo* needs = nullptr;
  ASSERT_TRUE(succeeds(detfuse_prepare(pick.get(), &largest.arguments, &options, &prepared)));
  pick.reset();
  ASSERT_TRUE(succeeds(detfuse_describe_prepared(prepared, &needs)));
  ASSERT_EQ(needs->result_count, 2U);
  EXPECT_EQ(needs->results[1].shape[0], 6);

  Results room;
  for (const int i : {0, 1}) {
    const DLTensor& like = needs->results[i];
    ASSERT_TRUE(succeeds(
        detfuse_empty(like.dtype, like.shape, like.ndim, like.device, stream.handle, &room.at[i])));
  }
  DLTensor outputs[] = {room[0], room[1]};
  const size_t bytes = needs->workspace_bytes;
  const Array workspace =
      Array::empty(DType::UInt8, {static_cast<int64_t>(bytes)}, device(), stream);
  DetfusePadded* padded = nullptr;
  const auto serve = [&](const Inputs& given, size_t count, void* memory, size_t size) {
    detfuse_free_padded(padded);
    return detfuse_call_prepared(prepared, &given.arguments, outputs, count, memory, size,
                                 stream.handle, &padded);
  };
  const Inputs given = inputs({1, -2, 3, -4}, {3, 0});
  EXPECT_TRUE(refused(serve(given, 1, workspace.data(), bytes), "result_count must be 2"));
  EXPECT_TRUE(refused(serve(given, 2, nullptr, bytes), "workspace is NULL"));
  EXPECT_TRUE(refused(serve(given, 2, workspace.data(), 8), "workspace has 8 bytes"));
  EXPECT_TRUE(refused(serve(inputs({1, 2}, {0, 0, 0, 0}), 2, workspace.data(), bytes), "output 0"));

  for (void* taken : {room[1].data, workspace.data(), given.tensors[0].data}) {
    outputs[0].data = taken;
    EXPECT_TRUE(refused(serve(given, 2, workspace.data(), bytes), "must not overlap"));
  }
  outputs[0] = room[0];

  const uint64_t allocations = memory_stats(device()).allocations;
  const auto serve_given = [&] { EXPECT_TRUE(succeeds(serve(given, 2, workspace.data(), bytes))); };
  std::optional<CudaGraph> recorded;
  if (device().is_cuda()) recorded.emplace(stream, serve_given);
  const auto again = [&] { recorded ? recorded->replay(stream) : serve_given(); };
  again();
  EXPECT_EQ(memory_stats(device()).allocations, allocations);
  const DetfusePaddedInfo* got = nullptr;
  ASSERT_TRUE(succeeds(detfuse_describe_padded(padded, &got)));
  EXPECT_TRUE(succeeds(detfuse_check_padded(padded)));
  EXPECT_THAT(values(got->results[0]), ElementsAre(-40, 10));
  EXPECT_THAT(values(got->results[1]), ElementsAre(1, 3, 0, 0));
  EXPECT_EQ(got->results[1].data, room[1].data);
  ASSERT_EQ(got->length_count, 1U);
  EXPECT_EQ(std::pair(got->lengths[0]->result, got->lengths[0]->axis), std::pair(1UL, 0UL));
  EXPECT_THAT(values(got->lengths[0]->value), ElementsAre(2));
  EXPECT_THAT(values(got->status), ElementsAre(0));

  const Array bad = longs({2}, {0, 99});
  const DLTensor bad_index = to_dlpack(bad);
  EXPECT_TRUE(succeeds(detfuse_copy(&given.tensors[1], &bad_index, stream.handle)));
  again();
  detfuse_free_prepared(prepared);
  EXPECT_TRUE(fails(detfuse_check_padded(padded), DETFUSE_BOUNDS_ERROR, "is 99"));
  detfuse_free_padded(padded);
}

}  // namespace
}  // namespace detfuse::test::client
