#include "csrc/ops/network/normalization.h"

#include <numeric>

#include "csrc/core/promotion.h"
#include "csrc/detail/pointwise.h"
#include "csrc/ops/tensor/composition.h"
#include "csrc/ops/tensor/elementwise.h"
#include "csrc/ops/tensor/gradient.h"
#include "csrc/ops/tensor/maths.h"
#include "csrc/ops/tensor/reductions.h"
#include "csrc/ops/tensor/statistics.h"
#include "csrc/ops/tensor/views.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;

Dims axes_from(int64_t first, int64_t rank) {
  Dims dims(rank - first);
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

/// `x` with a mean of 0 and a variance of 1 over `dims`.
Value standardised(const Value& x, const Dims& dims, const Value& eps) {
  const Value centred = x - mean(x, dims, true);
  return centred * rsqrt(mean(square(centred), dims, true) + eps);
}

/// A layer whose parameters cover `count` axes of its input, from axis `first` on.
class NormLayer {
 public:
  NormLayer(Builder& b, const Value& x, int64_t first, int64_t count)
      : b_(b), x_(x), first_(first), count_(count) {}

  /// A parameter in the compute type, in a shape that broadcasts to the input.
  Value parameter(const Value& given, std::string_view what) const {
    const DType type = given.dtype() == x_.dtype() ? x_.dtype() : compute_type(x_.dtype());
    const Exprs shape = b_.tensor(x_).shape;
    Value result = widened(b_, given, what, type, Indices(shape).slice(first_, count_));
    while (first_ + result.rank() < x_.rank()) result = unsqueeze(result, -1);
    return result;
  }

  /// The layer's result for the standardised input `y`.
  Value finish(Value y, const std::optional<Value>& weight,
               const std::optional<Value>& bias) const {
    if (weight) y = y * parameter(*weight, "weight");
    if (bias) y = y + parameter(*bias, "bias");
    return to(y, x_.dtype());
  }

  /// The same, where the parameters are alike over each plane and `mean_of` averages planes' means.
  /// Its gradient needs only two sums over each plane, and neither waits for the variance.
  Value finish_by_planes(const Value& y, llvm::function_ref<Value(const Value&)> mean_of,
                         const Value& eps, const std::optional<Value>& weight,
                         const std::optional<Value>& bias) const {
    const Source result = b_.tensor(finish(y, weight, bias));
    return b_.value(b_.with_gradient(b_.map(result.shape, result), [&] {
      const Value x = widened(b_, x_, "input");
      const auto average = [&](const Value& all) {
        return mean_of(x.rank() > 2 ? mean(all, axes_from(2, x.rank()), true) : all);
      };
      // The means of an empty input are NaN, which must not reach the weight's gradient.
      const auto or_zero = [&](const Value& v) { return where(x.numel() > 0, v, 0); };
      const Value centre = average(x);
      // This holds for any constant in place of `fixed`. So `drift` is 0, but has a gradient.
      const Value fixed = detach(centre);
      const Value shifted = x - fixed;
      const Value drift = or_zero(centre - fixed);
      Value scale = or_zero(rsqrt(average(square(shifted)) - square(drift) + eps));
      if (weight) scale = scale * parameter(*weight, "weight");
      const Value offset = bias ? parameter(*bias, "bias") - drift * scale : -(drift * scale);
      return b_.tensor(shifted * scale + offset);
    }));
  }

 private:
  Builder& b_;
  Value x_;
  int64_t first_;
  int64_t count_;
};

}  // namespace

Value normalize(const Value& x, const Value& p, const Dims& dims, const Value& eps) {
  Builder b("normalize", x);
  const Value wide = widened(b, x, "input");
  return to(wide / clamp(vector_norm(wide, p, dims, true), setting(b, eps, "eps")), x.dtype());
}

Value cosine_similarity(const Value& a, const Value& b, int64_t dim, const Value& eps) {
  Builder builder("cosine_similarity", {a, b});
  const std::array sides{widened(builder, a, "x1"), widened(builder, b, "x2")};
  const auto direction = [&](size_t side) {
    const Value whole = arithmetic(builder.op(), sides, detail::OperandTypes::Floats,
                                   [side](Indices e) { return e[side]; });
    const Value length = vector_norm(whole, 2, {dim}, true);
    // As in PyTorch, the gradient does not see the floor.
    return whole / with_gradient(clamp(length, setting(builder, eps, "eps")), length);
  };
  return to(sum(direction(0) * direction(1), {dim}), detail::result_type(std::array{a, b}));
}

Value layer_norm(const Value& x, const Shape& normalized_shape, const std::optional<Value>& weight,
                 const std::optional<Value>& bias, const Value& eps) {
  Builder b("layer_norm", x);
  const Exprs sizes = b.sizes(normalized_shape, "normalized_shape");
  const int64_t first = x.rank() - std::ssize(sizes);
  Exprs wanted(std::max<int64_t>(first, 0));
  llvm::append_range(wanted, sizes);
  b.require(has_shape(b.tensor(x), wanted) & b.context().boolean(!sizes.empty()),
            "normalized_shape must be the last sizes of ", b.tensor(x).shape, ", got ", sizes);
  const Value y =
      standardised(widened(b, x, "input"), axes_from(first, x.rank()), setting(b, eps, "eps"));
  return NormLayer(b, x, first, std::ssize(sizes)).finish(y, weight, bias);
}

Value group_norm(const Value& x, const Value& num_groups, const std::optional<Value>& weight,
                 const std::optional<Value>& bias, const Value& eps) {
  Builder b("group_norm", x);
  require_rank(b, x, 2, ir::kMaxRank - 1, "input");
  const Expr groups = b.uniform_integer(num_groups, "num_groups");
  const Expr channels = b.tensor(x).shape[1];
  b.require(gt(groups, 0) & eq(channels % groups, 0), "cannot divide ", channels, " channels into ",
            groups, " groups");
  Shape grouped = x.shape();
  grouped[1] = b.value(channels / groups, true);
  grouped.insert(grouped.begin() + 1, num_groups);
  const Value y = standardised(reshape(widened(b, x, "input"), grouped), axes_from(2, x.rank() + 1),
                               setting(b, eps, "eps"));
  grouped.resize(3);
  const auto in_groups = [&](const Value& planes) {
    return reshape(expand(mean(reshape(planes, grouped), {2}, true), grouped), planes.shape());
  };
  return NormLayer(b, x, 1, 1)
      .finish_by_planes(reshape(y, x.shape()), in_groups, eps, weight, bias);
}

Value batch_norm(const Value& x, const std::optional<Value>& running_mean,
                 const std::optional<Value>& running_var, const std::optional<Value>& weight,
                 const std::optional<Value>& bias, bool training, const Value& eps) {
  Builder b("batch_norm", x);
  require_rank(b, x, 2, ir::kMaxRank, "input");
  const NormLayer layer(b, x, 1, 1);
  const Value wide = widened(b, x, "input");
  setting(b, eps, "eps");
  if (!training) {
    if (!running_mean || !running_var) b.fail<ArgumentError>("it needs the running statistics");
    const Value centre = detach(layer.parameter(*running_mean, "running_mean"));
    const Value spread = detach(layer.parameter(*running_var, "running_var"));
    return layer.finish((wide - centre) * rsqrt(spread + eps), weight, bias);
  }
  if (running_mean || running_var) {
    b.fail<ArgumentError>("it cannot update running statistics, since inputs are never written");
  }
  Exprs others = b.tensor(x).shape;
  others.erase(others.begin() + 1);
  b.require(ne(ir::product(b.context(), others), 1), "training needs several values in a channel");
  Dims dims = axes_from(1, x.rank());
  dims[0] = 0;
  const auto in_batch = [](const Value& planes) { return mean(planes, {0}, true); };
  return layer.finish_by_planes(standardised(wide, dims, eps), in_batch, eps, weight, bias);
}

}  // namespace detfuse
