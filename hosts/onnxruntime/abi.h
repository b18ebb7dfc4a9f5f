#pragma once

#include <cstddef>
#include <cstdint>

/// The part of ONNX Runtime's C ABI that this library uses. That ABI only grows, and none of ONNX
/// Runtime's wheels has its header, so a build by pip could not include it. A test in tests/deploy/
/// compares each slot, signature, field and constant here with the real header.

struct OrtAllocator;
struct OrtApi;
struct OrtCustomOp;
struct OrtCustomOpDomain;
struct OrtKernelContext;
struct OrtKernelInfo;
struct OrtMemoryInfo;
struct OrtSessionOptions;
struct OrtStatus;
struct OrtTensorTypeAndShapeInfo;
struct OrtValue;

namespace detfuse::ort {

/// That of ONNX Runtime 1.18, the first that gives scratch memory in the order of a stream.
constexpr uint32_t kApiVersion = 18;

enum ErrorCode { kFail = 1, kInvalidArgument = 2 };
enum Characteristic { kRequired = 0, kVariadic = 2 };
enum MemoryType { kCpuInput = -2, kDefaultMemory = 0 };
enum ElementType {
  kUndefined = 0,
  kFloat = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kDouble = 11,
  kBfloat16 = 16,
  kLargestElementType = INT32_MAX,
};

/// `OrtApiBase`.
struct ApiBase {
  /// Null if this ONNX Runtime is older than `version`.
  const OrtApi* (*GetApi)(uint32_t version);
  const char* (*GetVersionString)();
};

/// `OrtCustomOp`, as of `kApiVersion`.
struct CustomOp {
  using Self = const OrtCustomOp*;

  uint32_t version = kApiVersion;
  const void* CreateKernel = nullptr;
  const char* (*GetName)(Self) = nullptr;
  const char* (*GetExecutionProviderType)(Self) = nullptr;
  ElementType (*GetInputType)(Self, size_t) = nullptr;
  size_t (*GetInputTypeCount)(Self) = nullptr;
  ElementType (*GetOutputType)(Self, size_t) = nullptr;
  size_t (*GetOutputTypeCount)(Self) = nullptr;
  const void* KernelCompute = nullptr;
  void (*KernelDestroy)(void*) = nullptr;
  Characteristic (*GetInputCharacteristic)(Self, size_t) = nullptr;
  Characteristic (*GetOutputCharacteristic)(Self, size_t) = nullptr;
  MemoryType (*GetInputMemoryType)(Self, size_t) = nullptr;
  int (*GetVariadicInputMinArity)(Self) = nullptr;
  int (*GetVariadicInputHomogeneity)(Self) = nullptr;
  int (*GetVariadicOutputMinArity)(Self) = nullptr;
  int (*GetVariadicOutputHomogeneity)(Self) = nullptr;
  OrtStatus* (*CreateKernelV2)(Self, const OrtApi*, const OrtKernelInfo*, void**) = nullptr;
  OrtStatus* (*KernelComputeV2)(void*, OrtKernelContext*) = nullptr;
  /// For shape inference, ranges of versions, and outputs that share an input's memory.
  const void* unused[7] = {};
};

/// A function of `OrtApi`, which is an array of pointers to them. See api.h for how to call one.
template <class Result, class... Parameters>
struct Entry {
  size_t slot;
};
/// One that gives null, or else a status that its caller owns.
template <class... Parameters>
using Fallible = Entry<OrtStatus*, Parameters...>;

using Context = const OrtKernelContext*;
using TypeAndShape = const OrtTensorTypeAndShapeInfo*;

constexpr Entry<OrtStatus*, ErrorCode, const char*> CreateStatus{0};
constexpr Entry<const char*, const OrtStatus*> GetErrorMessage{2};
constexpr Fallible<const char*, OrtCustomOpDomain**> CreateCustomOpDomain{26};
constexpr Fallible<OrtCustomOpDomain*, const OrtCustomOp*> CustomOpDomain_Add{27};
constexpr Fallible<OrtSessionOptions*, OrtCustomOpDomain*> AddCustomOpDomain{28};
constexpr Fallible<OrtValue*, void**> GetTensorMutableData{51};
constexpr Fallible<TypeAndShape, ElementType*> GetTensorElementType{60};
constexpr Fallible<TypeAndShape, size_t*> GetDimensionsCount{61};
constexpr Fallible<TypeAndShape, int64_t*, size_t> GetDimensions{62};
constexpr Fallible<const OrtValue*, OrtTensorTypeAndShapeInfo**> GetTensorTypeAndShape{65};
constexpr Fallible<const OrtMemoryInfo*, int*> MemoryInfoGetId{72};
constexpr Fallible<OrtAllocator*, size_t, void**> AllocatorAlloc{75};
constexpr Fallible<OrtAllocator*, void*> AllocatorFree{76};
constexpr Fallible<const OrtKernelInfo*, const char*, char*, size_t*> KernelInfoGetAttribute_string{
    87};
constexpr Fallible<Context, size_t*> KernelContext_GetInputCount{88};
constexpr Fallible<Context, size_t*> KernelContext_GetOutputCount{89};
constexpr Fallible<Context, size_t, const OrtValue**> KernelContext_GetInput{90};
constexpr Fallible<OrtKernelContext*, size_t, const int64_t*, size_t, OrtValue**>
    KernelContext_GetOutput{91};
constexpr Entry<void, OrtStatus*> ReleaseStatus{93};
constexpr Entry<void, OrtTensorTypeAndShapeInfo*> ReleaseTensorTypeAndShapeInfo{99};
constexpr Entry<void, OrtAllocator*> ReleaseAllocator{132};
constexpr Fallible<Context, void**> KernelContext_GetGPUComputeStream{193};
constexpr Fallible<const OrtValue*, const OrtMemoryInfo**> GetTensorMemoryInfo{194};
constexpr Fallible<Context, const OrtMemoryInfo*, OrtAllocator**> KernelContext_GetAllocator{253};
constexpr Fallible<Context, void (*)(void*, size_t), size_t, size_t, void*>
    KernelContext_ParallelFor{274};
constexpr Fallible<Context, const OrtMemoryInfo*, size_t, void**> KernelContext_GetScratchBuffer{
    277};

}  // namespace detfuse::ort
