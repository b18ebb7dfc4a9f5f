#include "hosts/onnxruntime/tensors.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

namespace detfuse::ort {
namespace {

struct TypeRow {
  ElementType onnx;
  DLDataType dlpack;
  const char* name;
};

/// `kDLBool`, which DLPack lacks before 0.8.
constexpr uint8_t kBoolCode = 6;

constexpr std::array kTypes{
    TypeRow{kBool, {kBoolCode, 8, 1}, "bool"},
    TypeRow{kUint8, {kDLUInt, 8, 1}, "uint8"},
    TypeRow{kUint16, {kDLUInt, 16, 1}, "uint16"},
    TypeRow{kInt8, {kDLInt, 8, 1}, "int8"},
    TypeRow{kInt16, {kDLInt, 16, 1}, "int16"},
    TypeRow{kInt32, {kDLInt, 32, 1}, "int32"},
    TypeRow{kInt64, {kDLInt, 64, 1}, "int64"},
    TypeRow{kFloat16, {kDLFloat, 16, 1}, "float16"},
    TypeRow{kBfloat16, {kDLBfloat, 16, 1}, "bfloat16"},
    TypeRow{kFloat, {kDLFloat, 32, 1}, "float"},
    TypeRow{kDouble, {kDLFloat, 64, 1}, "double"},
};

}  // namespace

Tensor::Tensor(const Api& api, const OrtValue* value)
    : data_(api.get(GetTensorMutableData, const_cast<OrtValue*>(value))) {
  const auto info = api.own(api.get(GetTensorTypeAndShape, value), ReleaseTensorTypeAndShapeInfo);
  const ElementType type = api.get(GetTensorElementType, info.get());
  const auto* const row = std::ranges::find(kTypes, type, &TypeRow::onnx);
  if (row == kTypes.end()) {
    std::string names;
    for (const TypeRow& known : kTypes) names.append(names.empty() ? "" : ", ").append(known.name);
    throw Failure(kInvalidArgument, "a tensor has ONNX's element type " + std::to_string(type) +
                                        ", but detfuse has only " + names);
  }
  dtype_ = row->dlpack;
  shape_.resize(api.get(GetDimensionsCount, info.get()));
  api.check(GetDimensions, info.get(), shape_.data(), shape_.size());
}

size_t Tensor::element_count() const {
  return std::accumulate(shape_.begin(), shape_.end(), size_t{1}, std::multiplies());
}

DLTensor Tensor::on(DLDevice device) const {
  return {.data = data_,
          .device = device,
          .ndim = static_cast<int32_t>(shape_.size()),
          .dtype = dtype_,
          .shape = const_cast<int64_t*>(shape_.data()),
          .strides = nullptr,
          .byte_offset = 0};
}

std::string name_of(DLDataType dtype) {
  const auto* const row = std::ranges::find_if(kTypes, [&](const TypeRow& known) {
    return known.dlpack.code == dtype.code && known.dlpack.bits == dtype.bits;
  });
  return row == kTypes.end() ? "a type that ONNX Runtime lacks" : row->name;
}

}  // namespace detfuse::ort
