#include "csrc/detail/pointwise.h"

#include <limits>

#include "csrc/core/promotion.h"
#include "ir/core/math.h"

namespace detfuse::detail {

Value pointwise(Builder& b, llvm::ArrayRef<Value> operands, bool weak, Formula formula) {
  const bool has_axes = llvm::any_of(operands, [](const Value& x) { return x.rank() > 0; });
  const bool has_tensor = llvm::any_of(operands, [](const Value& x) { return x.is_tensor(); });
  if (!has_tensor || (!has_axes && llvm::any_of(operands, Builder::varies))) {
    Exprs scalars;
    for (const Value& x : operands) scalars.push_back(b.scalar(x, "an operand"));
    return b.value(formula(scalars), weak);
  }

  llvm::SmallVector<Source, 3> sources;
  for (const Value& x : operands) {
    if (x.is_tensor()) sources.push_back(b.tensor(x));
  }
  return b.map_value(b.broadcast(sources), [&](Indices at) {
    Exprs elements;
    const Source* next = sources.begin();
    for (const Value& x : operands) {
      elements.push_back(x.is_tensor() ? (next++)->broadcast_at(at) : b.scalar(x, "an operand"));
    }
    return formula(elements);
  });
}

Value arithmetic(std::string_view op, llvm::ArrayRef<Value> operands, OperandTypes types,
                 Formula formula) {
  Builder b(op, operands);
  const bool weak = all_weak(operands);
  DType type = result_type(operands);
  if (types == OperandTypes::Floats && !operands[0].is_weak() && !is_float(operands[0].dtype())) {
    b.fail<DTypeError>("input must be floating point, got ", operands[0].dtype());
  }
  if ((types == OperandTypes::Reals || types == OperandTypes::Floats) && !is_float(type)) {
    type = weak ? DType::Float64 : DType::Float32;
  }
  // In Python, True + True is 2.
  if (weak && type == DType::Bool && types != OperandTypes::Bits) type = DType::Int64;
  if ((types == OperandTypes::Bits || types == OperandTypes::Integers) && is_float(type)) {
    b.fail<DTypeError>("operands must be integers, got ", type);
  }
  if ((types == OperandTypes::Numbers || types == OperandTypes::Integers) && type == DType::Bool) {
    b.fail<DTypeError>("operands must be numbers, got bool");
  }

  const DType working =
      type == DType::Bool && types == OperandTypes::Any ? DType::UInt8 : compute_type(type);
  return pointwise(b, operands, weak, [&](llvm::ArrayRef<Expr> elements) {
    Exprs promoted;
    for (size_t i = 0; i < elements.size(); ++i) {
      // A weak number is not rounded to a half type on the way.
      promoted.push_back(
          cast(operands[i].is_weak() ? elements[i] : cast(elements[i], type), working));
    }
    const Expr result = formula(promoted);
    return result->type == working ? cast(result, type) : result;
  });
}

Expr math(ir::MathFn fn, llvm::ArrayRef<Expr> operands) {
  const Expr e = ir::math(fn, operands);
  const bool constant = llvm::all_of(operands, [](Expr x) { return x.is(ir::Op::Const); });
  return constant && ir::is_expanded_math(*e.get()) ? ir::expand_math(e) : e;
}

Expr is_finite(Expr real) { return lt(abs(real), std::numeric_limits<double>::infinity()); }

}  // namespace detfuse::detail
