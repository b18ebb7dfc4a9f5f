#pragma once

#include <cstdint>
#include <string_view>

namespace detfuse {

/// Element types. The half types only store values: arithmetic on them is done in float32.
enum class DType : uint8_t { Bool, UInt8, Int32, Int64, Float16, BFloat16, Float32, Float64 };

constexpr bool is_float(DType type) { return type >= DType::Float16; }
constexpr bool is_half(DType type) { return type == DType::Float16 || type == DType::BFloat16; }
constexpr bool is_integer(DType type) { return type != DType::Bool && !is_float(type); }

/// The type in which arithmetic on `type` is done, and its gradient is worked out.
constexpr DType compute_type(DType type) { return is_half(type) ? DType::Float32 : type; }

constexpr int size_of(DType type) {
  switch (type) {
    case DType::Bool:
    case DType::UInt8: return 1;
    case DType::Float16:
    case DType::BFloat16: return 2;
    case DType::Int32:
    case DType::Float32: return 4;
    case DType::Int64:
    case DType::Float64: return 8;
  }
  return 0;
}

/// The type's name in NumPy and PyTorch.
constexpr std::string_view name_of(DType type) {
  switch (type) {
    case DType::Bool: return "bool";
    case DType::UInt8: return "uint8";
    case DType::Int32: return "int32";
    case DType::Int64: return "int64";
    case DType::Float16: return "float16";
    case DType::BFloat16: return "bfloat16";
    case DType::Float32: return "float32";
    case DType::Float64: return "float64";
  }
  return {};
}

}  // namespace detfuse
