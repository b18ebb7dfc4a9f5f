// A client of the C interface, and a function for it to call.
#pragma once

#include <gmock/gmock.h>

#include <cstring>
#include <map>

#include "csrc/c_api/c_api.h"
#include "csrc/saved/file.h"
#include "tests/cpp/support/fixture.h"

namespace detfuse::test::client {

/// What Python wrote for `def pick(x, index, scale): return x[index] * scale, x[x > 0]`.
inline constexpr std::string_view kRecord =
    "v1:pick:eJx9j80OgjAQhN9lzz2ACAdfpelhAxttaKHpj9GQvrulaigmeJzd2W9mF5hQE1zAyH4EBv2N+tElLbWmQaKnND"
    "Rok8mTTQvO4ZFGniY3W2A1W+COKiREFQXjIKeBDgx1Nrge1Qq1hApYta1PUQgGzpN5x6Ax6pmMHyIvggqxQsGidIlZiY3W"
    "5LAvQwdVEpq4i93EeXd19T+xZUC7s/4v2R6U7PLLc/Am+Px0UYTVoiB0qxbxBaE4i4s=";

/// The file of that function.
inline std::string file_bytes() {
  const char* const description = R"({"results": ["picked", "positives"], "python": null,
      "examples": [["float32", [4], [1]], ["int64", [2], [1]], 2.0]})";
  return saved::function_of(kRecord, description, {}).to_bytes();
}

inline testing::AssertionResult succeeds(DetfuseStatus status) {
  if (status == DETFUSE_OK) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "status " << status << ": " << detfuse_last_error();
}

inline testing::AssertionResult fails(DetfuseStatus status, DetfuseStatus code, const char* text) {
  if (status == code && std::strstr(detfuse_last_error(), text)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "status " << status << ": " << detfuse_last_error();
}

inline testing::AssertionResult refused(DetfuseStatus status, const char* text) {
  return fails(status, DETFUSE_ARGUMENT_ERROR, text);
}

using FunctionHandle = std::unique_ptr<DetfuseFunction, decltype(&detfuse_free_function)>;

inline FunctionHandle load_pick() {
  DetfuseFunction* function = nullptr;
  EXPECT_TRUE(succeeds(detfuse_load_record(kRecord.data(), kRecord.size(), &function)));
  return {function, detfuse_free_function};
}

inline std::vector<double> read(const DLTensor& tensor, Stream stream = {}) {
  return values_of(from_dlpack(tensor, {}, stream).to(Device::cpu()));
}

/// The arguments of `pick`, with a scale of 10.
struct Inputs {
  Inputs(const std::vector<double>& values, const std::vector<int64_t>& indices, Device device,
         Stream stream = {})
      : x(floats({std::ssize(values)}, values).to(device, stream)),
        index(longs({std::ssize(indices)}, indices).to(device, stream)) {}
  Inputs(const Inputs&) = delete;

  Array x;
  Array index;
  DLTensor tensors[2] = {to_dlpack(x), to_dlpack(index)};
  double scale = 10;
  DetfuseArguments arguments{.size = sizeof(DetfuseArguments),
                             .tensors = tensors,
                             .tensor_count = 2,
                             .reals = &scale,
                             .real_count = 1};
};

/// Two tensors, which it frees.
struct Results {
  Results() = default;
  Results(const Results&) = delete;
  ~Results() {
    for (DLManagedTensor* tensor : at) {
      if (tensor != nullptr) tensor->deleter(tensor);
    }
  }
  const DLTensor& operator[](size_t i) const { return at[i]->dl_tensor; }

  DLManagedTensor* at[2] = {};
};

/// An allocator that keeps what it was asked for. Its handles are not addresses of memory.
struct Lender {
  struct Block {
    Array memory;
    DetfuseRequest request;
    Sizes shape;
  };

  static void* allocate(void* context, const DetfuseRequest* request, void** handle) {
    Lender& self = *static_cast<Lender*>(context);
    if (self.room-- <= 0) return nullptr;
    const auto block = std::make_shared<Block>(
        Block{Array::empty(DType::UInt8, {static_cast<int64_t>(request->bytes)},
                           device_from_dlpack(request->device), {request->stream}),
              *request, Sizes(request->shape, request->shape + request->ndim)});
    self.live[*handle = block.get()] = block;
    return block->memory.data();
  }
  static void release(void* context, void* handle) {
    EXPECT_EQ(static_cast<Lender*>(context)->live.erase(handle), 1U);
  }

  /// How many more requests it meets.
  int room = 1000;
  std::map<void*, std::shared_ptr<Block>> live;
  DetfuseAllocator allocator{sizeof(DetfuseAllocator), this, allocate, release};
};

}  // namespace detfuse::test::client
