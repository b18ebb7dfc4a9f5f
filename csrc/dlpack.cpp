#include "csrc/dlpack.h"

#include <array>
#include <string>

#include "ir/support/error.h"

namespace detfuse {
namespace {

/// kDLBool, which headers before DLPack 0.8 lack.
constexpr uint8_t kBoolCode = 6;

DLDataType describe(DType type) {
  uint8_t code = is_float(type) ? kDLFloat : kDLInt;
  if (type == DType::Bool) code = kBoolCode;
  if (is_unsigned(type)) code = kDLUInt;
  if (type == DType::BFloat16) code = kDLBfloat;
  return {code, static_cast<uint8_t>(8 * size_of(type)), 1};
}

std::string spell(DLDataType type) {
  // By DLPack's type code.
  constexpr std::array kKinds{"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  std::string name = type.code < kKinds.size() ? kKinds[type.code] + std::to_string(type.bits)
                                               : "DLPack type code " + std::to_string(type.code);
  if (type.lanes != 1) name.append("x").append(std::to_string(type.lanes));
  return name;
}

DType type_of(DLDataType given) {
  for (const DType type : kDTypes) {
    const DLDataType known = describe(type);
    if (known.code == given.code && known.bits == given.bits && given.lanes == 1) return type;
  }
  std::string supported;
  for (const DType type : kDTypes)
    supported.append(supported.empty() ? "" : ", ").append(name_of(type));
  throw DTypeError(spell(given) + " is not supported: use one of " + supported);
}

Device device_of(DLDevice given) {
  if (given.device_type == kDLCPU || given.device_type == kDLCUDAHost) return Device::cpu();
  if (given.device_type == kDLCUDA || given.device_type == kDLCUDAManaged) {
    return Device::cuda(given.device_id);
  }
  throw ArgumentError("from_dlpack: arrays must be on the CPU or on CUDA, got device type " +
                      std::to_string(given.device_type));
}

}  // namespace

Array from_dlpack(const DLTensor& tensor, std::shared_ptr<void> owner, Stream stream) {
  if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr)) {
    throw ArgumentError("from_dlpack: the tensor has no valid shape");
  }
  std::vector<int64_t> strides;
  if (tensor.strides != nullptr) strides.assign(tensor.strides, tensor.strides + tensor.ndim);
  return {static_cast<char*>(tensor.data) + tensor.byte_offset,
          type_of(tensor.dtype),
          std::vector<int64_t>(tensor.shape, tensor.shape + tensor.ndim),
          std::move(strides),
          device_of(tensor.device),
          std::move(owner),
          stream};
}

DLTensor to_dlpack(const Array& array) {
  return {
      .data = array.data(),
      .device = {array.device().is_cuda() ? kDLCUDA : kDLCPU, array.device().index},
      .ndim = static_cast<int>(array.rank()),
      .dtype = describe(array.dtype()),
      .shape = const_cast<int64_t*>(array.shape().data()),
      .strides = const_cast<int64_t*>(array.strides().data()),
      .byte_offset = 0,
  };
}

}  // namespace detfuse
