// What the C interface loads and describes, and what it says to bad arguments.

#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/cpp/csrc/c_api/client.h"

namespace detfuse::test::client {
namespace {

class CInterface : public Fixture {
 protected:
  DetfuseStatus call(const DetfuseCallOptions* options = nullptr) {
    Results results;
    return detfuse_call(pick.get(), &given.arguments, options, results.at, 2);
  }
  /// A call in which `field` has another value.
  template <class Field>
  DetfuseStatus call_with(Field& field, std::type_identity_t<Field> value) {
    std::swap(field, value);
    const DetfuseStatus status = call();
    std::swap(field, value);
    return status;
  }

  FunctionHandle pick = load_pick();
  Inputs given{{1, -2, 3}, {2, 0}, Device::cpu()};
};

std::string description_of(const DetfuseFunction* function) {
  const DetfuseFunctionInfo* info = nullptr;
  if (detfuse_describe(function, &info) != DETFUSE_OK) return detfuse_last_error();
  std::ostringstream text;
  const auto list = [&](const DetfuseValueInfo* const* values, size_t count) {
    for (const DetfuseValueInfo* value : std::span(values, count)) {
      text << " " << value->name << (value->kind == DETFUSE_REAL ? ":real" : ":") << value->ndim;
      if (value->dtype.bits != 0) text << name_of(dtype_from_dlpack(value->dtype));
    }
  };
  text << info->name;
  list(info->parameters, info->parameter_count);
  text << " ->";
  list(info->results, info->result_count);
  return text.str();
}

TEST_F(CInterface, AFileHasTheTypesAndNamesThatARecordLacks) {
  EXPECT_EQ(description_of(pick.get()), "pick x:1 index:1 scale:real0 -> result[0]:1 result[1]:1");
  const std::string bytes = file_bytes();
  const std::string path = testing::TempDir() + "é $x " + std::to_string(getpid());
  std::ofstream(path, std::ios::binary) << bytes;
  DetfuseFunction* loaded[2] = {};
  const DetfuseLoadOptions options{sizeof options, 1};
  EXPECT_TRUE(succeeds(detfuse_load_file(path.c_str(), nullptr, &loaded[0])));
  EXPECT_TRUE(succeeds(detfuse_load_bytes(bytes.data(), bytes.size(), &options, &loaded[1])));
  std::filesystem::remove(path);
  for (DetfuseFunction* function : loaded) {
    pick.reset(function);
    EXPECT_THAT(description_of(function),
                testing::MatchesRegex("pick x:1float32 index:1int64 scale:real0.* -> "
                                      "picked:1float32 positives:1float32"));
    EXPECT_TRUE(succeeds(call()));
  }
}

TEST_F(CInterface, WhatCannotBeLoadedGivesNoHandle) {
  const std::string bytes = file_bytes();
  DetfuseFunction* function = pick.get();
  EXPECT_TRUE(fails(detfuse_load_file("/no/such", nullptr, &function), DETFUSE_FILE_ERROR, "/no/"));
  EXPECT_EQ(function, nullptr);
  EXPECT_TRUE(refused(detfuse_load_bytes(bytes.data(), 99, nullptr, &function), "cut short"));
  EXPECT_TRUE(refused(detfuse_load_record(kRecord.data(), 40, &function), "damaged"));
  EXPECT_EQ(detfuse_load_bytes(nullptr, 0, nullptr, &function), DETFUSE_ARGUMENT_ERROR);
  EXPECT_EQ(detfuse_load_record(nullptr, 0, &function), DETFUSE_ARGUMENT_ERROR);
}

TEST_F(CInterface, EachNullPointerIsNamed) {
  DetfuseFunction* function = nullptr;
  const DetfuseFunctionInfo* info = nullptr;
  DetfusePrepared* prepared = nullptr;
  const DetfusePreparedInfo* prepared_info = nullptr;
  DetfusePadded* padded = nullptr;
  const DetfusePaddedInfo* padded_info = nullptr;
  DLManagedTensor* tensors[2] = {};
  const DetfuseArguments* const all = &given.arguments;
  const DLTensor& x = given.tensors[0];
  const auto expect_null = [](DetfuseStatus status, const std::string& name) {
    EXPECT_TRUE(refused(status, (name + " is NULL").c_str())) << name;
  };
  expect_null(detfuse_load_file(nullptr, nullptr, &function), "path");
  expect_null(detfuse_load_file("x", nullptr, nullptr), "function");
  expect_null(detfuse_load_bytes(nullptr, 9, nullptr, &function), "data");
  expect_null(detfuse_load_bytes("x", 1, nullptr, nullptr), "function");
  expect_null(detfuse_load_record(nullptr, 9, &function), "text");
  expect_null(detfuse_load_record("x", 1, nullptr), "function");
  expect_null(detfuse_describe(nullptr, &info), "function");
  expect_null(detfuse_describe(pick.get(), nullptr), "info");
  expect_null(detfuse_call(nullptr, all, nullptr, tensors, 2), "function");
  expect_null(detfuse_call(pick.get(), nullptr, nullptr, tensors, 2), "arguments");
  expect_null(detfuse_call(pick.get(), all, nullptr, nullptr, 2), "results");
  expect_null(call_with(given.arguments.tensors, nullptr), "tensors");
  expect_null(call_with(given.arguments.reals, nullptr), "reals");
  expect_null(call_with(given.arguments.integer_count, 1), "integers");
  expect_null(call_with(given.arguments.list_count, 1), "list_lengths");
  expect_null(detfuse_empty(x.dtype, nullptr, 1, x.device, nullptr, tensors), "shape");
  expect_null(detfuse_empty(x.dtype, x.shape, 1, x.device, nullptr, nullptr), "tensor");
  expect_null(detfuse_copy(nullptr, &x, nullptr), "to");
  expect_null(detfuse_copy(&x, nullptr, nullptr), "from");
  expect_null(detfuse_prepare(nullptr, all, nullptr, &prepared), "function");
  expect_null(detfuse_prepare(pick.get(), nullptr, nullptr, &prepared), "arguments");
  expect_null(detfuse_prepare(pick.get(), all, nullptr, nullptr), "prepared");
  expect_null(detfuse_describe_prepared(nullptr, &prepared_info), "prepared");
  expect_null(detfuse_call_prepared(nullptr, all, &x, 2, nullptr, 0, nullptr, &padded), "prepared");
  expect_null(detfuse_describe_padded(nullptr, &padded_info), "padded");
  expect_null(detfuse_check_padded(nullptr), "padded");

  ASSERT_TRUE(succeeds(detfuse_prepare(pick.get(), all, nullptr, &prepared)));
  expect_null(detfuse_describe_prepared(prepared, nullptr), "info");
  expect_null(detfuse_call_prepared(prepared, all, nullptr, 2, {}, 0, {}, &padded), "results");
  expect_null(detfuse_call_prepared(prepared, {}, given.tensors, 2, {}, 0, {}, &padded),
              "arguments");
  expect_null(detfuse_call_prepared(prepared, all, given.tensors, 2, {}, 0, {}, nullptr), "padded");
  detfuse_free_prepared(prepared);

  detfuse_free_function(nullptr);
  detfuse_free_prepared(nullptr);
  detfuse_free_padded(nullptr);
  DLManagedTensor foreign{x};
  EXPECT_EQ(detfuse_handle_of(nullptr), nullptr);
  EXPECT_EQ(detfuse_handle_of(&foreign), nullptr);
}

TEST_F(CInterface, AnUnfitTensorIsNamed) {
  DLTensor& index = given.tensors[1];
  int64_t negative = -1;
  EXPECT_TRUE(refused(call_with(index.ndim, 1 << 30), "index: ndim must be"));
  EXPECT_TRUE(refused(call_with(index.ndim, -1), "index: ndim must be"));
  EXPECT_TRUE(refused(call_with(index.shape, nullptr), "index: "));
  EXPECT_TRUE(refused(call_with(index.byte_offset, 1), "index: array: int64 data must be aligned"));
  EXPECT_TRUE(refused(call_with(index.device.device_type, kDLOpenCL), "got device type 4"));
  EXPECT_TRUE(fails(call_with(index.shape, &negative), DETFUSE_SHAPE_ERROR, "index: "));
  EXPECT_TRUE(fails(call_with(index.ndim, 0), DETFUSE_SHAPE_ERROR, "index"));
  EXPECT_TRUE(fails(call_with(index.dtype.lanes, 4), DETFUSE_DTYPE_ERROR, "index: int64x4"));
  EXPECT_TRUE(refused(call_with(given.arguments.tensor_count, 1), "takes 2 tensors"));
  EXPECT_TRUE(succeeds(call_with(index.strides, nullptr)));
  index.byte_offset = 8;
  EXPECT_TRUE(refused(call_with(index.data, nullptr), "index: array: no data"));
}

TEST_F(CInterface, OtherBadArgumentsAreRefused) {
  Results results;
  EXPECT_TRUE(refused(detfuse_call(pick.get(), &given.arguments, nullptr, results.at, 1),
                      "result_count must be 2, got 1"));
  EXPECT_TRUE(fails(detfuse_synchronize({kDLCUDA, 99}, nullptr), DETFUSE_DEVICE_ERROR, "99"));
  EXPECT_TRUE(refused(detfuse_copy(&given.tensors[0], &given.tensors[1], nullptr),
                      "cannot copy int64 [2] to float32 [3]"));
  const Array reversed = relaid(given.x, Layout::Reversed);
  const DLTensor strided = to_dlpack(reversed);
  EXPECT_TRUE(refused(detfuse_copy(&given.tensors[0], &strided, nullptr), "row-major"));
  const int64_t huge[] = {INT64_MAX, 2};
  EXPECT_TRUE(fails(detfuse_empty(strided.dtype, huge, 2, strided.device, nullptr, results.at),
                    DETFUSE_OUT_OF_MEMORY, "overflows"));
}

TEST_F(CInterface, StructsOfOlderAndNewerHeadersAreRead) {
  struct {
    DetfuseCallOptions known{.size = sizeof(DetfuseCallOptions) + 8};
    int64_t added = 0;
  } newer;
  EXPECT_TRUE(succeeds(call(&newer.known)));
  newer.added = 1;
  EXPECT_TRUE(refused(call(&newer.known), "needs a newer detfuse"));

  // What lies past an older struct's end is never read.
  const DetfuseAllocator unfit{sizeof unfit};
  DetfuseCallOptions options{.size = offsetof(DetfuseCallOptions, allocator), .allocator = &unfit};
  EXPECT_TRUE(succeeds(call(&options)));
  options.size = sizeof options;
  EXPECT_TRUE(refused(call(&options), "an allocator needs both of its functions"));
  for (const size_t size : {size_t{0}, size_t{13}, size_t{1} << 40}) {
    options.size = size;
    EXPECT_TRUE(refused(call(&options), "options->size must be"));
  }
}

// A program that was compiled with the first header has these built in.
static_assert(offsetof(DetfuseLoadOptions, trust_kernels) == 8);
static_assert(offsetof(DetfuseValueInfo, dtype) == 16);
static_assert(offsetof(DetfuseFunctionInfo, result_count) == 32);
static_assert(offsetof(DetfuseArguments, list_count) == 64);
static_assert(offsetof(DetfuseRequest, is_exact) == 48);
static_assert(offsetof(DetfuseAllocator, release) == 24);
static_assert(offsetof(DetfuseCallOptions, return_early) == 36);
static_assert(offsetof(DetfusePreparedInfo, workspace_bytes) == 16);
static_assert(offsetof(DetfuseLength, value) == 16);
static_assert(offsetof(DetfusePaddedInfo, status) == 32);

TEST_F(CInterface, NoExceptionFromACallbackEscapes) {
  Lender lender;
  const DetfuseCallOptions options{.size = sizeof options, .allocator = &lender.allocator};
  const auto call_throwing = [&](auto thrown) {
    static const auto kThrown = thrown;
    lender.allocator.allocate = [](void*, const DetfuseRequest*, void**) -> void* {
      throw kThrown;
    };
    return call(&options);
  };
  EXPECT_TRUE(fails(call_throwing(std::logic_error("mine")), DETFUSE_INTERNAL_ERROR, "mine"));
  EXPECT_TRUE(fails(call_throwing(7), DETFUSE_INTERNAL_ERROR, "unknown type"));
  EXPECT_TRUE(fails(call_throwing(std::bad_alloc()), DETFUSE_OUT_OF_MEMORY, "out of memory"));
}

TEST_F(CInterface, EachThreadHasItsOwnMessage) {
  ASSERT_TRUE(refused(detfuse_check_padded(nullptr), "padded is NULL"));
  std::thread([&] {
    EXPECT_STREQ(detfuse_last_error(), "");
    EXPECT_TRUE(refused(detfuse_describe(pick.get(), nullptr), "info is NULL"));
  }).join();
  EXPECT_TRUE(succeeds(call()));
  EXPECT_STREQ(detfuse_last_error(), "padded is NULL");
}

}  // namespace
}  // namespace detfuse::test::client
