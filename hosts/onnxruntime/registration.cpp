// The entry point of the custom-op library, which adds the domain `detfuse` to a session's options.

#include <map>
#include <mutex>

#include "hosts/onnxruntime/kernel.h"

namespace detfuse::ort {
namespace {

/// The op `Fused`, for the provider of one kind of device. It needs no shape inference, since the
/// exporter writes each output's type and shape into the graph.
template <DLDeviceType kDevice>
constexpr CustomOp kFused{
    .GetName = [](CustomOp::Self) { return "Fused"; },
    .GetExecutionProviderType =
        [](CustomOp::Self) {
          return kDevice == kDLCUDA ? "CUDAExecutionProvider" : "CPUExecutionProvider";
        },
    .GetInputType =
        [](CustomOp::Self, size_t input) {
          if (input == kTensors) return kUndefined;
          return input == kIntegers ? kInt64 : kDouble;
        },
    .GetInputTypeCount = [](CustomOp::Self) -> size_t { return kTensors + 1; },
    .GetOutputType = [](CustomOp::Self, size_t) { return kUndefined; },
    .GetOutputTypeCount = [](CustomOp::Self) -> size_t { return 1; },
    .KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); },
    .GetInputCharacteristic =
        [](CustomOp::Self, size_t input) { return input == kTensors ? kVariadic : kRequired; },
    .GetOutputCharacteristic = [](CustomOp::Self, size_t) { return kVariadic; },
    // The host works out sizes and launches from the numbers, so they stay off the GPU.
    .GetInputMemoryType =
        [](CustomOp::Self, size_t input) {
          return kDevice == kDLCUDA && input != kTensors ? kCpuInput : kDefaultMemory;
        },
    .GetVariadicInputMinArity = [](CustomOp::Self) { return 1; },
    .GetVariadicInputHomogeneity = [](CustomOp::Self) { return 0; },
    .GetVariadicOutputMinArity = [](CustomOp::Self) { return 1; },
    .GetVariadicOutputHomogeneity = [](CustomOp::Self) { return 0; },
    .CreateKernelV2 =
        [](CustomOp::Self, const OrtApi* table, const OrtKernelInfo* node, void** kernel) {
          const Api api(table);
          return api.status_of([&] { *kernel = new Kernel(api, node, kDevice); });
        },
    .KernelComputeV2 =
        [](void* kernel, OrtKernelContext* context) {
          return static_cast<const Kernel*>(kernel)->compute(context);
        },
};

/// One for each ONNX Runtime in the process. Nothing says when its last session ends, so it stays.
OrtCustomOpDomain* domain_of(const OrtApi* table) {
  static std::mutex mutex;
  static auto& domains = *new std::map<const OrtApi*, OrtCustomOpDomain*>;
  const std::lock_guard lock(mutex);
  OrtCustomOpDomain*& known = domains[table];
  if (known != nullptr) return known;
  const Api api(table);
  OrtCustomOpDomain* const domain = api.get(CreateCustomOpDomain, "detfuse");
  for (const CustomOp* op : {&kFused<kDLCPU>, &kFused<kDLCUDA>})
    api.check(CustomOpDomain_Add, domain, reinterpret_cast<const OrtCustomOp*>(op));
  return known = domain;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                                       const ApiBase* base) {
  const OrtApi* const table = base->GetApi(kApiVersion);
  // Every version has the first table, which is enough to report a failure.
  const Api api(table != nullptr ? table : base->GetApi(1));
  return api.status_of([&] {
    if (table == nullptr) {
      throw Failure(kFail, "detfuse needs ONNX Runtime 1." + std::to_string(kApiVersion) +
                               " or newer, and this is " + base->GetVersionString());
    }
    api.check(AddCustomOpDomain, options, domain_of(table));
  });
}

}  // namespace detfuse::ort
