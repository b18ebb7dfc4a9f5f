#include "ir/core/scalar.h"

#include <llvm/ADT/APFloat.h>

#include <cmath>
#include <limits>

#include "ir/core/interval.h"
#include "ir/support/error.h"

namespace detfuse::ir {
namespace {

const llvm::fltSemantics& half_format(DType type) {
  return type == DType::Float16 ? llvm::APFloat::IEEEhalf() : llvm::APFloat::BFloat();
}

llvm::APFloat rounded(llvm::APFloat value, const llvm::fltSemantics& format) {
  bool inexact = false;
  value.convert(format, llvm::APFloat::rmNearestTiesToEven, &inexact);
  return value;
}

int64_t wrap(uint64_t value, DType type) {
  if (type == DType::Bool) return static_cast<int64_t>(value & 1);
  const int spare = 64 - 8 * size_of(type);
  if (is_unsigned(type)) return static_cast<int64_t>(value << spare >> spare);
  return static_cast<int64_t>(value << spare) >> spare;
}

int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return static_cast<int64_t>(0 - static_cast<uint64_t>(a));
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

double library(MathFn fn, double x, double y) {
  switch (fn) {
    case MathFn::Exp: return std::exp(x);
    case MathFn::Log: return std::log(x);
    case MathFn::Sin: return std::sin(x);
    case MathFn::Cos: return std::cos(x);
    case MathFn::Tan: return std::tan(x);
    case MathFn::Tanh: return std::tanh(x);
    case MathFn::Erf: return std::erf(x);
    case MathFn::Log1p: return std::log1p(x);
    case MathFn::Expm1: return std::expm1(x);
    case MathFn::Atan2: return std::atan2(x, y);
    case MathFn::Pow: return std::pow(x, y);
    case MathFn::Fmod: return std::fmod(x, y);
  }
  internal_error("unknown maths function");
}

/// T is int64_t for bools and all integers, else the float type itself.
template <class T>
Number apply_as(Op op, DType type, int64_t imm, T a, T b, T c) {
  constexpr bool kFloat = std::is_floating_point_v<T>;
  using Ring = std::conditional_t<kFloat, T, uint64_t>;
  const auto x = static_cast<Ring>(a);
  const auto y = static_cast<Ring>(b);
  const auto result = [type](auto value) {
    if constexpr (kFloat) {
      return Number::of(static_cast<T>(value));
    } else {
      return Number{wrap(static_cast<uint64_t>(value), type)};
    }
  };
  // Only the kinds that the verifier allows for T reach their case.
  const auto bits = [](T value) { return kFloat ? int64_t{0} : static_cast<int64_t>(value); };
  const auto count = [&] { return bits(b) & (8 * size_of(type) - 1); };
  switch (op) {
    case Op::Add: return result(x + y);
    case Op::Sub: return result(x - y);
    case Op::Mul: return result(x * y);
    case Op::Div: return kFloat ? result(a / b) : result(floor_div(bits(a), bits(b)));
    case Op::Mod: return result(x - static_cast<Ring>(floor_div(bits(a), bits(b))) * y);
    case Op::Min: return result(a < b || std::isnan(a) ? a : b);
    case Op::Max: return result(a > b || std::isnan(a) ? a : b);
    case Op::And: return result(bits(a) & bits(b));
    case Op::Or: return result(bits(a) | bits(b));
    case Op::Xor: return result(bits(a) ^ bits(b));
    case Op::Shl: return result(bits(a) << count());
    case Op::Shr: return result(bits(a) >> count());
    case Op::Not: return result(~bits(a));
    case Op::Neg: return result(-x);
    case Op::Abs: return kFloat ? result(std::fabs(a)) : result(a < 0 ? -x : x);
    case Op::Floor: return result(std::floor(a));
    case Op::Ceil: return result(std::ceil(a));
    case Op::Round: return result(std::nearbyint(a));
    case Op::Trunc: return result(std::trunc(a));
    case Op::Sqrt: return result(std::sqrt(a));
    case Op::Fma: return result(std::fma(a, b, c));
    case Op::Math:
      return result(
          library(static_cast<MathFn>(imm), static_cast<double>(a), static_cast<double>(b)));
    case Op::Eq: return {a == b};
    case Op::Ne: return {a != b};
    case Op::Lt: return {a < b};
    case Op::Le: return {a <= b};
    case Op::Const:
    case Op::Symbol:
    case Op::Var:
    case Op::Carry:
    case Op::Select:
    case Op::Cast:
    case Op::Bitcast:
    case Op::Load:
    case Op::Read:
    case Op::Item:
    case Op::Reduce:
    case Op::Fold:
    case Op::Result: break;
  }
  internal_error("not an arithmetic op");
}

}  // namespace

Number apply(Op op, DType type, DType from, int64_t imm, std::span<const Number> operands) {
  if (op == Op::Select) return operands[operands[0].bits != 0 ? 1 : 2];
  if (op == Op::Cast) return convert(operands[0], from, type);
  if (op == Op::Bitcast) return from_storage(to_storage(operands[0], from), type);
  const Number a = operands[0];
  const Number b = operands.size() > 1 ? operands[1] : Number{};
  const Number c = operands.size() > 2 ? operands[2] : Number{};
  if (!is_float(from)) return apply_as<int64_t>(op, type, imm, a.bits, b.bits, c.bits);
  if (from == DType::Float64) return apply_as<double>(op, type, imm, a.real(), b.real(), c.real());
  return apply_as<float>(op, type, imm, static_cast<float>(a.real()), static_cast<float>(b.real()),
                         static_cast<float>(c.real()));
}

Number convert(Number value, DType from, DType to) {
  if (to == DType::Bool) return {is_float(from) ? value.real() != 0 : value.bits != 0};
  if (to == DType::Float64) {
    return is_float(from) ? value : Number::of(static_cast<double>(value.bits));
  }
  if (is_float(to)) {
    const Number single = Number::of(is_float(from) ? static_cast<float>(value.real())
                                                    : static_cast<float>(value.bits));
    return is_half(to) ? from_storage(to_storage(single, to), to) : single;
  }
  if (!is_float(from)) return {wrap(static_cast<uint64_t>(value.bits), to)};
  const double real = value.real();
  const Interval range = Interval::of(to);
  if (std::isnan(real)) return {0};
  if (real <= static_cast<double>(range.min)) return {range.min};
  if (real >= static_cast<double>(range.max)) return {range.max};
  return {static_cast<int64_t>(real)};
}

uint64_t to_storage(Number value, DType type) {
  if (type == DType::Float32) return std::bit_cast<uint32_t>(static_cast<float>(value.real()));
  if (is_half(type)) {
    return rounded(llvm::APFloat(value.real()), half_format(type)).bitcastToAPInt().getZExtValue();
  }
  return static_cast<uint64_t>(value.bits) & (UINT64_MAX >> (64 - 8 * size_of(type)));
}

Number from_storage(uint64_t storage, DType type) {
  if (type == DType::Float32) {
    return Number::of(std::bit_cast<float>(static_cast<uint32_t>(storage)));
  }
  if (is_half(type)) {
    const llvm::APFloat half(half_format(type), llvm::APInt(16, storage & 0xFFFF));
    return Number::of(rounded(half, llvm::APFloat::IEEEdouble()).convertToDouble());
  }
  if (type == DType::Bool) return {(storage & 0xFF) != 0};
  return {wrap(storage, type)};
}

Number lowest(DType type) {
  return is_float(type) ? Number::of(-std::numeric_limits<double>::infinity())
                        : Number{Interval::of(type).min};
}

Number highest(DType type) {
  return is_float(type) ? Number::of(std::numeric_limits<double>::infinity())
                        : Number{Interval::of(type).max};
}

Number identity(Combiner combiner, DType type) {
  switch (combiner) {
    case Combiner::Sum: return {};
    case Combiner::Min:
    case Combiner::ArgMin: return highest(type);
    case Combiner::Max:
    case Combiner::ArgMax: return lowest(type);
  }
  internal_error("unknown combiner");
}

}  // namespace detfuse::ir
