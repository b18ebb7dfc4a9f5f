#include "csrc/core/value.h"

#include "csrc/core/builder.h"

namespace detfuse {

using detail::Builder;
using detail::Expr;

bool Value::is_uniform() const { return is_literal() || (scalar_ != nullptr && scalar_->uniform); }

bool Value::is_counted() const {
  return scalar_ != nullptr && ir::counts_needed({Expr(scalar_)}) > 0;
}

Graph Value::graph() const { return Builder("graph", *this).graph(); }

int64_t Value::rank() const { return is_tensor() ? static_cast<int64_t>(tensor_->rank()) : 0; }

Shape Value::shape() const {
  if (!is_tensor()) return {};
  Builder b("shape", *this);
  Shape sizes;
  for (const Expr size : b.tensor(*this).shape) sizes.push_back(b.value(size, true));
  return sizes;
}

Value Value::size(int64_t dim) const {
  const Builder b("size", *this);
  if (rank() == 0) b.fail<ShapeError>("a scalar has no axes, got dim ", dim);
  return shape()[b.axis(dim, rank())];
}

Value Value::numel() const {
  if (!is_tensor()) return 1;
  Builder b("numel", *this);
  return b.value(ir::product(b.context(), b.tensor(*this).shape), true);
}

std::optional<int64_t> Value::constant_integer() const {
  if (is_tensor() || is_float(dtype_)) return std::nullopt;
  if (is_literal()) return bits_;
  const Expr e = trace_->resolve(Expr(scalar_));
  return e.is(ir::Op::Const) ? std::optional(e->imm) : std::nullopt;
}

std::optional<double> Value::constant_real() const {
  if (is_tensor()) return std::nullopt;
  if (is_literal()) return ir::convert({bits_}, dtype_, DType::Float64).real();
  const Expr e = trace_->resolve(Expr(scalar_));
  if (!e.is(ir::Op::Const)) return std::nullopt;
  return ir::convert({e->imm}, dtype_, DType::Float64).real();
}

}  // namespace detfuse
