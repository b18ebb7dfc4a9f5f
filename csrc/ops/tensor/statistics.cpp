#include "csrc/ops/tensor/statistics.h"

#include <limits>

#include "csrc/detail/lines.h"
#include "csrc/detail/pointwise.h"
#include "csrc/ops/tensor/composition.h"
#include "csrc/ops/tensor/gradient.h"
#include "csrc/ops/tensor/reductions.h"
#include "csrc/ops/tensor/views.h"
#include "ir/core/surrogate.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::holds;
using detail::Indices;
using detail::OperandTypes;
using detail::Source;
using ir::MathFn;
using Operands = llvm::ArrayRef<Expr>;

constexpr double kInfiniteOrder = std::numeric_limits<double>::infinity();

/// Loops over the elements of one line.
struct Factors {
  Expr length;
  std::function<Expr(Expr)> element;

  Expr product(llvm::function_ref<Expr(Expr)> term) const {
    const Expr i = length->context->axis(length);
    const Expr factor = term(element(i));
    const Expr so_far = length->context->carry(i, factor->type);
    return ir::fold(i, so_far, literal(factor, 1), so_far * factor)[0];
  }
  Expr sum(llvm::function_ref<Expr(Expr)> term) const {
    const Expr i = length->context->axis(length);
    return ir::reduce(ir::Combiner::Sum, i, term(element(i)));
  }
};

/// A function with the first two derivatives of each line's product, and no fold in their way.
Source product_surrogate(Builder& b, Indices shape, llvm::function_ref<Factors(Indices)> line) {
  const auto over_zeros = [&](llvm::function_ref<Expr(Expr)> term) {
    return b.map(shape, [&](Indices at) {
      return line(at).sum([&](Expr x) { return select(eq(x, 0), term(x), literal(x, 0)); });
    });
  };
  const Source others = b.detached(b.map(shape, [&](Indices at) {
    return line(at).product([](Expr x) { return select(eq(x, 0), literal(x, 1), x); });
  }));
  // It is 0, and rises as the logarithm of `others` does.
  const Source growth = b.map(shape, [&](Indices at) {
    return line(at).sum([](Expr x) {
      const Expr zero = literal(x, 0);
      return with_surrogate(zero, select(eq(x, 0), zero, ir::math(MathFn::Log, abs(x))));
    });
  });
  const Source count = over_zeros([](Expr x) { return literal(x, 1); });
  const Source zeros = over_zeros([](Expr x) { return x; });
  const Source squares = over_zeros([](Expr x) { return x * x; });
  return b.map(shape, [&](Indices at) {
    const Expr pair = (zeros(at) * zeros(at) - squares(at)) * 0.5;
    const Exprs by_count{literal(pair, 1), zeros(at), pair, literal(pair, 0)};
    return others(at) * ir::math(MathFn::Exp, growth(at)) *
           ir::pick(cast(count(at), DType::Int64), by_count);
  });
}

/// x ^ power, with no gradient where `x` is 0.
Value gated_power(std::string_view op, const Value& x, const Value& power) {
  const bool is_root = power.constant_real() == 0.5;
  return arithmetic(op, {x, power}, OperandTypes::Floats, [is_root](Operands e) {
    const Expr result = is_root ? sqrt(e[0]) : detail::math(MathFn::Pow, e);
    return with_surrogate(result, select(eq(e[0], 0), literal(result, 0), result));
  });
}

/// The norm of `x`, which is in a compute type. `total` sums over `dims`.
Value wide_norm(const Builder& b, const Value& x, const Value& order, const Dims& dims,
                bool keepdim, llvm::function_ref<Value(const Value&)> total) {
  setting(b, order, "the order");
  if (holds(order == 2)) return gated_power(b.op(), total(square(x)), 0.5);
  if (holds(order == 1)) return total(abs(x));
  if (holds(order == kInfiniteOrder)) return amax(abs(x), dims, keepdim);
  if (holds(order == -kInfiniteOrder)) return amin(abs(x), dims, keepdim);
  if (holds(order == 0)) return total(with_gradient(to(x != 0, x.dtype()), sign(x)));
  return gated_power(b.op(), total(gated_power(b.op(), abs(x), order)), 1.0 / order);
}

/// The sums of the last axis, each taken in order. Lanes then run along the results, which suits
/// an axis of a few coordinates.
Value sums_in_order(Builder& b, const Value& x) {
  const Source terms = b.tensor(x);
  const Source sums = b.map(Indices(terms.shape).drop_back(), [&](Indices at) {
    const Expr i = b.context().axis(terms.shape.back());
    const Expr so_far = b.context().carry(i, terms.type());
    return ir::fold(i, so_far, literal(so_far, 0), so_far + terms(detail::followed_by(at, i)))[0];
  });
  return b.value(b.with_gradient(sums, [&] { return b.tensor(sum(x, {-1})); }));
}

/// The variance in the compute type.
Value wide_variance(Builder& b, const Value& x, const Dims& dims, const Value& correction,
                    bool keepdim) {
  const Source input = b.tensor(widened(b, x, "input"));
  const auto named = b.axes(dims, input.rank());
  Expr count = b.integer(1);
  // Measured from the first element, equal ones are all 0, however their mean would round.
  const Value shifted = b.map_value(input.shape, [&](Indices at) {
    Exprs first(at.begin(), at.end());
    for (size_t axis = 0; axis < at.size(); ++axis) {
      if (!dims.empty() && !named[axis]) continue;
      first[axis] = b.integer(0);
      count = count * input.shape[axis];
    }
    return input(at) - detached(lookup(input, first));
  });
  const Value freedom = maximum(b.value(count, true) - setting(b, correction, "correction"), 0);
  return sum(square(shifted - mean(shifted, dims, true)), dims, keepdim) / freedom;
}

}  // namespace

Value prod(const Value& x, std::optional<int64_t> dim, bool keepdim, std::optional<DType> dtype) {
  Builder b("prod", x);
  const DType type = dtype.value_or(is_float(x.dtype()) ? x.dtype() : DType::Int64);
  if (type == DType::Bool) b.fail<DTypeError>("dtype must be a number's, got bool");
  const detail::Lines lines(b, dim ? x : flatten(x), dim.value_or(0));
  Exprs shape = lines.shape();
  const Expr length = shape.pop_back_val();
  const auto line = [&](Indices at) {
    return Factors{length, [&, at](Expr i) {
                     const Expr element = lines.input()(lines.in_input(detail::followed_by(at, i)));
                     return cast(cast(element, type), compute_type(type));
                   }};
  };
  const Source products =
      b.map(shape, [&](Indices at) { return line(at).product([](Expr e) { return e; }); });
  const Value result = to(
      b.value(b.with_gradient(products, [&] { return product_surrogate(b, shape, line); })), type);
  if (!keepdim || x.rank() == 0) return result;
  return dim ? unsqueeze(result, *dim) : reshape(result, Shape(x.rank(), 1));
}

Value count_nonzero(const Value& x, const Dims& dims) { return sum(to(x, DType::Bool), dims); }

Extremes aminmax(const Value& x, std::optional<int64_t> dim, bool keepdim) {
  const Dims dims = dim ? Dims{*dim} : Dims{};
  return {amin(x, dims, keepdim), amax(x, dims, keepdim)};
}

Value variance(const Value& x, const Dims& dims, const Value& correction, bool keepdim) {
  Builder b("var", x);
  return to(wide_variance(b, x, dims, correction, keepdim), x.dtype());
}

VarianceAndMean var_mean(const Value& x, const Dims& dims, const Value& correction, bool keepdim) {
  return {variance(x, dims, correction, keepdim), mean(x, dims, keepdim)};
}

Value standard_deviation(const Value& x, const Dims& dims, const Value& correction, bool keepdim) {
  Builder b("std", x);
  return to(gated_power(b.op(), wide_variance(b, x, dims, correction, keepdim), 0.5), x.dtype());
}

Value vector_norm(const Value& x, const Value& order, const Dims& dims, bool keepdim,
                  std::optional<DType> dtype) {
  Builder b("vector_norm", x);
  b.require_float(b.tensor(x), "input");
  const DType type = dtype.value_or(x.dtype());
  const Value wide = widened(b, to(x, type), "dtype");
  const auto total = [&](const Value& terms) { return sum(terms, dims, keepdim); };
  return to(wide_norm(b, wide, order, dims, keepdim, total), type);
}

Value cdist(const Value& a, const Value& b, const Value& p) {
  Builder builder("cdist", {a, b});
  for (const Value& points : {a, b}) require_rank(builder, points, 2, ir::kMaxRank - 1, "each set");
  require_type(builder, b, a.dtype(), "x2");
  const Exprs first = builder.tensor(a).shape;
  const Exprs second = builder.tensor(b).shape;
  builder.require(eq(first.back(), second.back()), "points must be of one size, got ", first,
                  " and ", second);
  builder.require(ge(builder.uniform(p, "p"), 0), "p must not be negative");
  const Value gaps =
      unsqueeze(widened(builder, a, "x1"), -2) - unsqueeze(widened(builder, b, "x2"), -3);
  const Value distances = wide_norm(builder, gaps, p, {-1}, false, [&](const Value& terms) {
    return sums_in_order(builder, terms);
  });
  if (!holds(p == kInfiniteOrder)) return to(distances, a.dtype());
  // As in PyTorch, each of several greatest gaps gets the whole gradient.
  const Value greatest = where(abs(gaps) == unsqueeze(distances, -1), abs(gaps), 0);
  return to(with_gradient(distances, sum(greatest, {-1})), a.dtype());
}

}  // namespace detfuse
