#include "hosts/libtorch/tensors.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

namespace detfuse::libtorch {
namespace {

struct ElementType {
  int32_t (*number)();
  DLDataType type;
};

constexpr DLDataType kBytes{kDLUInt, 8, 1};
constexpr auto kElementTypes = std::to_array<ElementType>({
    {aoti_torch_dtype_float32, {kDLFloat, 32, 1}},
    {aoti_torch_dtype_int64, {kDLInt, 64, 1}},
    {aoti_torch_dtype_int32, {kDLInt, 32, 1}},
    {aoti_torch_dtype_uint8, kBytes},
    {aoti_torch_dtype_bool, {kDLBool, 8, 1}},
    {aoti_torch_dtype_float16, {kDLFloat, 16, 1}},
    {aoti_torch_dtype_bfloat16, {kDLBfloat, 16, 1}},
    {aoti_torch_dtype_float64, {kDLFloat, 64, 1}},
    {aoti_torch_dtype_int8, {kDLInt, 8, 1}},
    {aoti_torch_dtype_uint16, {kDLUInt, 16, 1}},
    {aoti_torch_dtype_int16, {kDLInt, 16, 1}},
});

int32_t number_of(DLDataType type) {
  for (const ElementType& known : kElementTypes) {
    if (known.type.code == type.code && known.type.bits == type.bits) return known.number();
  }
  throw std::logic_error("detfuse: a result has a type that PyTorch lacks");
}

/// As PyTorch has them, which is what its compilers assume of our results.
std::vector<int64_t> row_major_strides(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

/// For use on the device's current stream. Null if there is no memory.
Tensor empty(DLDataType type, std::span<const int64_t> shape, DLDevice device) {
  const int32_t kind =
      device.device_type == kDLCUDA ? aoti_torch_device_type_cuda() : aoti_torch_device_type_cpu();
  TensorObject* tensor = nullptr;
  aoti_torch_empty_strided(std::ssize(shape), shape.data(), row_major_strides(shape).data(),
                           number_of(type), kind, device.device_id, &tensor);
  return Tensor(tensor);
}

void* data_of(TensorObject* tensor) {
  // Asking for a pointer to write through would copy a tensor that is shared lazily.
  return const_cast<void*>(ask(torch_get_const_data_ptr, tensor));
}

void* allocate(void* /*context*/, const DetfuseRequest* request, void** handle) {
  const auto bytes = static_cast<int64_t>(request->bytes);
  const bool is_result = request->result >= 0;
  const int64_t elements = is_result ? bytes / (request->dtype.bits / 8) : bytes;
  Tensor tensor = empty(is_result ? request->dtype : kBytes, {&elements, 1}, request->device);
  if (!tensor) return nullptr;
  void* const data = data_of(tensor.get());
  *handle = tensor.release();
  return data;
}

void release(void* /*context*/, void* handle) {
  DeleteTensor()(static_cast<TensorObject*>(handle));
}

void* current_stream(int32_t device) {
  using Get = decltype(&aoti_torch_get_current_cuda_stream);
  static const auto kGet = [] {
    void* const library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    void* const found = library ? dlsym(library, "aoti_torch_get_current_cuda_stream") : nullptr;
    if (found == nullptr) throw std::runtime_error("detfuse: this PyTorch is not built for CUDA");
    return reinterpret_cast<Get>(found);
  }();
  void* stream = nullptr;
  require_success(kGet(device, &stream));
  return stream;
}

}  // namespace

const DetfuseAllocator kAllocator{sizeof(DetfuseAllocator), nullptr, allocate, release};

DLTensor describe(const Tensor& tensor, std::string_view op) {
  const auto require = [&](bool holds, const char* message) {
    if (!holds) throw std::runtime_error("detfuse::" + std::string(op) + ": " + message);
  };
  TensorObject* const object = tensor.get();
  require(ask(aoti_torch_is_defined, object), "a tensor is undefined");
  const int32_t kind = ask(aoti_torch_get_device_type, object);
  const bool is_cuda = kind == aoti_torch_device_type_cuda();
  require((is_cuda || kind == aoti_torch_device_type_cpu()) &&
              ask(aoti_torch_get_layout, object) == aoti_torch_layout_strided(),
          "tensors must be dense and on the CPU or CUDA");
  const int32_t number = ask(aoti_torch_get_dtype, object);
  const auto* const element = std::ranges::find_if(
      kElementTypes, [&](const ElementType& known) { return known.number() == number; });
  require(element != kElementTypes.end(),
          "tensors must be bool, uint8, uint16, signed integers, or floats of 16 bits or more");
  return {.data = data_of(object),
          .device = is_cuda ? DLDevice{kDLCUDA, ask(aoti_torch_get_device_index, object)}
                            : DLDevice{kDLCPU, 0},
          .ndim = static_cast<int32_t>(ask(aoti_torch_get_dim, object)),
          .dtype = element->type,
          .shape = ask(aoti_torch_get_sizes, object),
          .strides = ask(aoti_torch_get_strides, object),
          .byte_offset = 0};
}

void* stream_for(std::span<const DLTensor> tensors) {
  for (const DLTensor& tensor : tensors) {
    if (tensor.device.device_type == kDLCUDA) return current_stream(tensor.device.device_id);
  }
  return nullptr;
}

Tensor to_tensor(const DLManagedTensor& result, void* stream) {
  const DLTensor& found = result.dl_tensor;
  const std::span<const int64_t> shape(found.shape, found.ndim);
  auto* const memory = static_cast<TensorObject*>(detfuse_handle_of(&result));
  if (memory != nullptr && ask(aoti_torch_get_dtype, memory) == number_of(found.dtype)) {
    TensorObject* part = nullptr;
    require_success(aoti_torch__reinterpret_tensor(memory, found.ndim, shape.data(),
                                                   row_major_strides(shape).data(), 0, &part));
    return Tensor(part);
  }
  Tensor copy = empty(found.dtype, shape, found.device);
  if (!copy) throw std::runtime_error("detfuse: PyTorch has no memory for a result");
  DLTensor place = found;
  place.data = data_of(copy.get());
  place.byte_offset = 0;
  require_ok(detfuse_copy(&place, &found, stream));
  return copy;
}

void require_ok(DetfuseStatus status) {
  if (status != DETFUSE_OK) throw std::runtime_error(detfuse_last_error());
}

}  // namespace detfuse::libtorch
