#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace detfuse {

/// Element types. The half types only store values: arithmetic on them is done in float32.
enum class DType : uint8_t {
  Bool,
  UInt8,
  Int8,
  UInt16,
  Int16,
  Int32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64
};

inline constexpr std::array kDTypes{DType::Bool,     DType::UInt8,   DType::Int8,   DType::UInt16,
                                    DType::Int16,    DType::Int32,   DType::Int64,  DType::Float16,
                                    DType::BFloat16, DType::Float32, DType::Float64};

constexpr bool is_float(DType type) { return type >= DType::Float16; }
constexpr bool is_half(DType type) { return type == DType::Float16 || type == DType::BFloat16; }
constexpr bool is_integer(DType type) { return type != DType::Bool && !is_float(type); }
constexpr bool is_unsigned(DType type) { return type == DType::UInt8 || type == DType::UInt16; }
/// The integers of 8 and 16 bits, which hold images. float32 has all their values.
constexpr bool is_small_integer(DType type) { return is_integer(type) && type < DType::Int32; }

/// The type in which arithmetic on `type` is done, and its gradient is worked out.
constexpr DType compute_type(DType type) { return is_half(type) ? DType::Float32 : type; }

constexpr int size_of(DType type) {
  switch (type) {
    case DType::Bool:
    case DType::UInt8:
    case DType::Int8: return 1;
    case DType::UInt16:
    case DType::Int16:
    case DType::Float16:
    case DType::BFloat16: return 2;
    case DType::Int32:
    case DType::Float32: return 4;
    case DType::Int64:
    case DType::Float64: return 8;
  }
  return 0;
}

/// Whether every value of `narrow` is one of `wide`. Neither is a float.
constexpr bool holds_all_of(DType wide, DType narrow) {
  if (wide == narrow || narrow == DType::Bool) return true;
  return size_of(wide) > size_of(narrow) && (is_unsigned(narrow) || !is_unsigned(wide));
}

/// The type's name in NumPy and PyTorch.
constexpr std::string_view name_of(DType type) {
  switch (type) {
    case DType::Bool: return "bool";
    case DType::UInt8: return "uint8";
    case DType::Int8: return "int8";
    case DType::UInt16: return "uint16";
    case DType::Int16: return "int16";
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
