#include "csrc/c_api/support.h"
#include "csrc/dlpack.h"
#include "runtime/compile/signature.h"

using namespace detfuse;
using namespace detfuse::c_api;

namespace {

Device device_of_call(const Function& function, std::span<const Argument> arguments,
                      const CallOptions& options) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (function.parameters()[i].kind == Function::Parameter::Kind::Size) continue;
    for (const Array& array : runtime::arrays_of(arguments[i])) return array.device();
  }
  return options.device.value_or(Device());
}

}  // namespace

struct DetfusePrepared {
  DetfusePrepared(const Function& callee, std::span<const Argument> largest,
                  const CallOptions& options)
      : function(callee),
        prepared(callee.prepare(largest, options)),
        device(device_of_call(callee, largest, options)) {
    for (const Prepared::Output& output : prepared.outputs()) {
      results.push_back({.device = dlpack_device(device),
                         .ndim = static_cast<int32_t>(output.shape.size()),
                         .dtype = dlpack_type(output.dtype),
                         .shape = const_cast<int64_t*>(output.shape.data())});
    }
    info = {results.data(), results.size(), static_cast<size_t>(prepared.workspace_bytes())};
  }

  const Function function;
  const PreparedFunction prepared;
  const Device device;
  std::vector<DLTensor> results;
  DetfusePreparedInfo info{};
};

struct DetfusePadded {
  explicit DetfusePadded(Padded made) : padded(std::move(made)) {
    for (const Array& output : padded.outputs) results.push_back(to_dlpack(output));
    for (const Padded::Length& length : padded.lengths) {
      lengths.push_back({length.output, length.axis, to_dlpack(length.value)});
    }
    for (const DetfuseLength& length : lengths) pointers.push_back(&length);
    info = {results.data(), results.size(), pointers.data(), pointers.size(),
            to_dlpack(padded.status)};
  }

  const Padded padded;
  std::vector<DLTensor> results;
  std::vector<DetfuseLength> lengths;
  std::vector<const DetfuseLength*> pointers;
  DetfusePaddedInfo info{};
};

DetfuseStatus detfuse_prepare(const DetfuseFunction* function, const DetfuseArguments* largest,
                              const DetfuseCallOptions* options, DetfusePrepared** prepared) {
  return guarded([&] {
    cleared(prepared, "prepared");
    const Function& callee = required(function, "function").function;
    const Options own(options);
    *prepared = new DetfusePrepared(
        callee, arguments_of(callee, largest, own.call.stream, /*needs_data=*/false), own.call);
  });
}

void detfuse_free_prepared(DetfusePrepared* prepared) { delete prepared; }

DetfuseStatus detfuse_describe_prepared(const DetfusePrepared* prepared,
                                        const DetfusePreparedInfo** info) {
  return guarded([&] {
    cleared(info, "info");
    *info = &required(prepared, "prepared").info;
  });
}

DetfuseStatus detfuse_call_prepared(const DetfusePrepared* prepared,
                                    const DetfuseArguments* arguments, const DLTensor* results,
                                    size_t result_count, void* workspace, size_t workspace_bytes,
                                    void* stream, DetfusePadded** padded) {
  return guarded([&] {
    cleared(padded, "padded");
    const DetfusePrepared& callee = required(prepared, "prepared");
    require_result_count(callee.function, result_count, callee.results.size());
    require_pointer(results, "results", result_count);
    require_pointer(workspace, "workspace", workspace_bytes);
    std::vector<Array> outputs;
    outputs.reserve(result_count);
    for (size_t i = 0; i < result_count; ++i) {
      outputs.push_back(array_of(results[i], {stream}, "results[" + std::to_string(i) + "]"));
    }
    const Array scratch(workspace, DType::UInt8, {static_cast<int64_t>(workspace_bytes)}, {},
                        callee.device, {}, {stream});
    *padded = new DetfusePadded(callee.prepared.run(
        arguments_of(callee.function, arguments, {stream}), outputs, scratch, {stream}));
  });
}

void detfuse_free_padded(DetfusePadded* padded) { delete padded; }

DetfuseStatus detfuse_describe_padded(const DetfusePadded* padded, const DetfusePaddedInfo** info) {
  return guarded([&] {
    cleared(info, "info");
    *info = &required(padded, "padded").info;
  });
}

DetfuseStatus detfuse_check_padded(const DetfusePadded* padded) {
  return guarded([&] { required(padded, "padded").padded.check(); });
}
