#include "csrc/dlpack.h"

#include <array>
#include <string>

#include "ir/support/error.h"

namespace detfuse {
namespace {

/// kDLBool, which headers before DLPack 0.8 lack.
constexpr uint8_t kBoolCode = 6;

std::string spell(DLDataType type) {
  // By DLPack's type code.
  constexpr std::array kKinds{"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  std::string name = type.code < kKinds.size() ? kKinds[type.code] + std::to_string(type.bits)
                                               : "DLPack type code " + std::to_string(type.code);
  if (type.lanes != 1) name.append("x").append(std::to_string(type.lanes));
  return name;
}

/// DLPack's kinds of memory, and the devices that work on them. The first entries are in the order
/// of Device::Kind, and are what results are described as.
struct MemoryKind {
  DLDeviceType type;
  Device::Kind device;
  /// Whether DLPack's number says which device. The CPU is one device, whatever the number.
  bool is_numbered;
};
constexpr std::array<MemoryKind, 4> kMemoryKinds{{
    {kDLCPU, Device::Kind::Cpu, false},
    {kDLCUDA, Device::Kind::Cuda, true},
    {kDLCUDAHost, Device::Kind::Cpu, false},
    {kDLCUDAManaged, Device::Kind::Cuda, true},
}};

}  // namespace

DLDataType dlpack_type(DType type) {
  uint8_t code = is_float(type) ? kDLFloat : kDLInt;
  if (type == DType::Bool) code = kBoolCode;
  if (is_unsigned(type)) code = kDLUInt;
  if (type == DType::BFloat16) code = kDLBfloat;
  return {code, static_cast<uint8_t>(8 * size_of(type)), 1};
}

DType dtype_from_dlpack(DLDataType given) {
  for (const DType type : kDTypes) {
    const DLDataType known = dlpack_type(type);
    if (known.code == given.code && known.bits == given.bits && given.lanes == 1) return type;
  }
  std::string supported;
  for (const DType type : kDTypes)
    supported.append(supported.empty() ? "" : ", ").append(name_of(type));
  throw DTypeError(spell(given) + " is not supported: use one of " + supported);
}

DLDevice dlpack_device(Device device) {
  return {kMemoryKinds[static_cast<size_t>(device.kind)].type, device.index};
}

Device device_from_dlpack(DLDevice given) {
  for (const MemoryKind& kind : kMemoryKinds) {
    if (kind.type == given.device_type)
      return {kind.device, kind.is_numbered ? given.device_id : 0};
  }
  throw ArgumentError("from_dlpack: arrays must be on the CPU or on CUDA, got device type " +
                      std::to_string(given.device_type));
}

Array from_dlpack(const DLTensor& tensor, std::shared_ptr<void> owner, Stream stream) {
  if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr)) {
    throw ArgumentError("from_dlpack: the tensor has no valid shape");
  }
  std::vector<int64_t> strides;
  if (tensor.strides != nullptr) strides.assign(tensor.strides, tensor.strides + tensor.ndim);
  return {tensor.data ? static_cast<char*>(tensor.data) + tensor.byte_offset : nullptr,
          dtype_from_dlpack(tensor.dtype),
          std::vector<int64_t>(tensor.shape, tensor.shape + tensor.ndim),
          std::move(strides),
          device_from_dlpack(tensor.device),
          std::move(owner),
          stream};
}

DLTensor to_dlpack(const Array& array) {
  return {
      .data = array.data(),
      .device = dlpack_device(array.device()),
      .ndim = static_cast<int>(array.rank()),
      .dtype = dlpack_type(array.dtype()),
      .shape = const_cast<int64_t*>(array.shape().data()),
      .strides = const_cast<int64_t*>(array.strides().data()),
      .byte_offset = 0,
  };
}

}  // namespace detfuse
