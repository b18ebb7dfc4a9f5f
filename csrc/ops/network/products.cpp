#include "csrc/ops/network/products.h"

#include "csrc/detail/contraction.h"
#include "csrc/ops/tensor/composition.h"
#include "csrc/ops/tensor/join.h"
#include "csrc/ops/tensor/views.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;

void require_factors(const Builder& b, const Value& left, const Value& right) {
  if (left.dtype() == DType::Bool) b.fail<DTypeError>("operands must be numbers, got bool");
  require_type(b, right, left.dtype(), "the second operand");
}

/// `matmul`, before its result is rounded.
Value matrix_product(Builder& b, const Value& left, const Value& right) {
  require_factors(b, left, right);
  const Exprs rows = b.tensor(left).shape;
  const Exprs columns = b.tensor(right).shape;
  const auto require = [&](Expr fits) {
    b.require(fits, "shapes ", rows, " and ", columns, " cannot be multiplied");
  };
  require(b.context().boolean(!rows.empty() && !columns.empty()));
  require(eq(rows.back(), columns[columns.size() == 1 ? 0 : columns.size() - 2]));
  if (right.rank() == 1) return contraction(b, left, right, 1);
  const Value turned = transpose(right, -1, -2);
  if (left.rank() == 1) return contraction(b, left, turned, 1);
  return contraction(b, unsqueeze(left, -2), unsqueeze(turned, -3), 1);
}

Value product_of_ranks(std::string_view op, const Value& left, int64_t left_rank,
                       const Value& right, int64_t right_rank) {
  Builder b(op, {left, right});
  require_rank(b, left, left_rank, left_rank, "the first operand");
  require_rank(b, right, right_rank, right_rank, "the second operand");
  if (left_rank == 3) {
    const Expr first = b.tensor(left).shape[0];
    const Expr second = b.tensor(right).shape[0];
    b.require(eq(first, second), "the batches must be of one size, got ", first, " and ", second);
  }
  return to(matrix_product(b, left, right), left.dtype());
}

}  // namespace

Value matmul(const Value& a, const Value& b) {
  Builder builder("matmul", {a, b});
  return to(matrix_product(builder, a, b), a.dtype());
}

Value mm(const Value& a, const Value& b) { return product_of_ranks("mm", a, 2, b, 2); }
Value bmm(const Value& a, const Value& b) { return product_of_ranks("bmm", a, 3, b, 3); }
Value dot(const Value& a, const Value& b) { return product_of_ranks("dot", a, 1, b, 1); }
Value mv(const Value& matrix, const Value& vector) {
  return product_of_ranks("mv", matrix, 2, vector, 1);
}

Value linear(const Value& x, const Value& weight, const std::optional<Value>& bias) {
  Builder b("linear", {x, weight});
  require_rank(b, weight, 1, 2, "weight");
  const Value product = matrix_product(b, x, transpose(weight, 0, -1));
  if (!bias) return to(product, x.dtype());
  require_type(b, *bias, x.dtype(), "bias");
  return to(product + expand(to(*bias, x.dtype()), product.shape()), x.dtype());
}

Value outer(const Value& a, const Value& b) {
  Builder builder("outer", {a, b});
  for (const Value& operand : {a, b}) require_rank(builder, operand, 1, 1, "each operand");
  return unsqueeze(a, 1) * b;
}

Value cross(const Value& a, const Value& b, std::optional<int64_t> dim) {
  Builder builder("cross", {a, b});
  require_factors(builder, a, b);
  require_rank(builder, a, 1, ir::kMaxRank, "the first operand");
  require_rank(builder, b, a.rank(), a.rank(), "the second operand");
  for (int64_t axis = 0; !dim; ++axis) {
    if (axis + 1 == a.rank() || detail::holds(a.size(axis) == 3)) dim = axis;
  }
  const auto components = [&](const Value& x) {
    const Exprs shape = builder.tensor(x).shape;
    builder.require(eq(shape[builder.axis(*dim, shape.size())], 3), "axis ", *dim,
                    " must have 3 elements, got ", shape);
    return unbind(to(x, compute_type(x.dtype())), *dim);
  };
  const std::vector<Value> u = components(a);
  const std::vector<Value> v = components(b);
  const List parts{u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]};
  return to(stack(parts, *dim), a.dtype());
}

}  // namespace detfuse
