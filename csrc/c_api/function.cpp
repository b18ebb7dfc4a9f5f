#include <algorithm>

#include "csrc/c_api/support.h"
#include "csrc/dlpack.h"
#include "runtime/deferred.h"

using namespace detfuse;
using namespace detfuse::c_api;

namespace {

int32_t code_of(Function::Parameter::Kind kind) {
  switch (kind) {
    case Function::Parameter::Kind::Tensor: return DETFUSE_TENSOR;
    case Function::Parameter::Kind::List: return DETFUSE_LIST;
    case Function::Parameter::Kind::Integer: return DETFUSE_INTEGER;
    case Function::Parameter::Kind::Real: return DETFUSE_REAL;
    case Function::Parameter::Kind::Size: return DETFUSE_SIZE;
  }
  internal_error("a parameter of no kind");
}

/// For a parameter or a result.
template <class Described>
DetfuseValueInfo info_of(const Described& value, int32_t kind) {
  return {value.name.c_str(), kind, static_cast<int32_t>(value.rank),
          value.dtype ? dlpack_type(*value.dtype) : DLDataType{}};
}

LoadOptions load_options_of(const DetfuseLoadOptions* given) {
  return {.trust_kernels = sized(given, "options").trust_kernels != 0};
}

}  // namespace

DetfuseFunction::DetfuseFunction(Function loaded) : function(std::move(loaded)) {
  for (const auto& parameter : function.parameters()) {
    values_.push_back(info_of(parameter, code_of(parameter.kind)));
  }
  for (const auto& result : function.results()) values_.push_back(info_of(result, DETFUSE_TENSOR));
  for (const DetfuseValueInfo& value : values_) pointers_.push_back(&value);
  const size_t parameters = function.parameters().size();
  info = {function.name().c_str(), pointers_.data(), parameters, pointers_.data() + parameters,
          function.results().size()};
}

DetfuseStatus detfuse_load_file(const char* path, const DetfuseLoadOptions* options,
                                DetfuseFunction** function) {
  return guarded([&] {
    cleared(function, "function");
    require_pointer(path, "path");
    *function = new DetfuseFunction(load(path, load_options_of(options)));
  });
}

DetfuseStatus detfuse_load_bytes(const void* data, size_t bytes, const DetfuseLoadOptions* options,
                                 DetfuseFunction** function) {
  return guarded([&] {
    cleared(function, "function");
    require_pointer(data, "data", bytes);
    const std::string_view contents(static_cast<const char*>(data), bytes);
    *function = new DetfuseFunction(Function::from_bytes(contents, load_options_of(options)));
  });
}

DetfuseStatus detfuse_load_record(const char* text, size_t length, DetfuseFunction** function) {
  return guarded([&] {
    cleared(function, "function");
    require_pointer(text, "text", length);
    *function = new DetfuseFunction(Function::from_record({text, length}));
  });
}

void detfuse_free_function(DetfuseFunction* function) { delete function; }

DetfuseStatus detfuse_describe(const DetfuseFunction* function, const DetfuseFunctionInfo** info) {
  return guarded([&] {
    cleared(info, "info");
    *info = &required(function, "function").info;
  });
}

DetfuseStatus detfuse_call(const DetfuseFunction* function, const DetfuseArguments* arguments,
                           const DetfuseCallOptions* options, DLManagedTensor** results,
                           size_t result_count) {
  return guarded([&] {
    require_pointer(results, "results", result_count);
    std::fill_n(results, result_count, nullptr);
    const Function& callee = required(function, "function").function;
    const Options own(options);
    std::vector<Array> arrays =
        callee.run(arguments_of(callee, arguments, own.call.stream), own.call);
    require_result_count(callee, result_count, arrays.size());
    hand_over(std::move(arrays), results);
  });
}

DetfuseStatus detfuse_synchronize(DLDevice device, void* stream) {
  return guarded([&] { synchronize(device_from_dlpack(device), {stream}); });
}
