#include "csrc/ops/network/pooling.h"

#include <functional>

#include "csrc/detail/gradient_rules.h"
#include "csrc/ops/tensor/composition.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;
using detail::with;
using ir::Combiner;

/// The windows along one axis.
struct PoolAxis {
  struct Walk {
    /// A new loop over one window.
    Expr step;
    /// Where each step reads, which may be outside the axis.
    Expr position;
  };

  size_t axis;
  Expr count;
  std::function<Walk(Expr window)> walk;
  /// What the sum of a window is divided by.
  std::function<Expr(Expr window)> extent;
};
using PoolAxes = std::vector<PoolAxis>;

/// The first of the pooled axes.
size_t first_pooled(Builder& b, const Value& x, int64_t axes) {
  if (axes < 1 || axes > 3) b.fail<ArgumentError>("it pools 1 to 3 axes, got ", axes);
  require_rank(b, x, axes + 1, axes + 2, "input");
  const Exprs shape = b.tensor(x).shape;
  for (const Expr size : Indices(shape).take_back(axes)) {
    b.require(gt(size, 0), "cannot pool an empty axis of ", shape);
  }
  return shape.size() - axes;
}

template <class T>
const T& pool_entry(const Builder& b, const std::vector<T>& entries, int64_t i, int64_t axes,
                    std::string_view what) {
  if (entries.size() != 1 && std::ssize(entries) != axes) {
    b.fail<ArgumentError>(what, " needs an entry for each of ", axes, " axes, or one for all, got ",
                          entries.size());
  }
  return entries[entries.size() == 1 ? 0 : i];
}

/// A window's setting. One that is a mere scalar argument is fixed, so that its loop unrolls. One
/// that is made from sizes stays free.
Expr window_setting(Builder& b, const Value& given, int64_t least, std::string_view what) {
  const Expr e = b.uniform_integer(given, what);
  b.require(ge(e, least), what, " must be at least ", least, ", got ", e);
  const bool is_argument =
      e.is(ir::Op::Symbol) && ir::SymbolRef::unpack(e->imm).field == ir::SymbolRef::Field::Scalar;
  return is_argument && b.trace().example(e) ? b.integer(b.specialize(e, what).bits) : e;
}

PoolAxes sliding_windows(Builder& b, const Value& x, int64_t axes, const PoolOptions& options,
                         bool count_include_pad) {
  const size_t first = first_pooled(b, x, axes);
  const Exprs shape = b.tensor(x).shape;
  PoolAxes result;
  for (int64_t i = 0; i < axes; ++i) {
    const auto read = [&](const Shape& entries, int64_t least, std::string_view what) {
      return window_setting(b, pool_entry(b, entries, i, axes, what), least, what);
    };
    const Expr size = shape[first + i];
    const Expr kernel = read(options.kernel_size, 1, "kernel_size");
    const Expr stride = options.stride.empty() ? kernel : read(options.stride, 1, "stride");
    const Expr pad = read(options.padding, 0, "padding");
    const Expr dilation = read(options.dilation, 1, "dilation");
    b.require(le(pad * 2, kernel), "padding must be at most half of ", kernel, ", got ", pad);

    const Expr slack = size + pad * 2 - dilation * (kernel - 1) - 1;
    const Expr count = options.ceil_mode
                           ? min(ceil_div(slack, stride) + 1, ceil_div(size + pad, stride))
                           : slack / stride + 1;
    b.require(gt(count, 0), "no window fits axis ", first + i, " of ", shape);
    const auto walk = [=](Expr window) -> PoolAxis::Walk {
      const Expr step = window->context->axis(kernel);
      return {step, window * stride - pad + step * dilation};
    };
    const bool all_whole = !options.ceil_mode && (count_include_pad || pad.equals(0));
    const Expr margin = count_include_pad ? pad : b.integer(0);
    const auto extent = [=](Expr window) {
      const Expr start = window * stride - pad;
      return all_whole ? kernel : min(start + kernel, size + margin) - max(start, -margin);
    };
    result.push_back({first + i, count, walk, extent});
  }
  return result;
}

PoolAxes adaptive_windows(Builder& b, const Value& x, int64_t axes, const OutputSize& sizes) {
  const size_t first = first_pooled(b, x, axes);
  PoolAxes result;
  for (int64_t i = 0; i < axes; ++i) {
    const Expr size = b.tensor(x).shape[first + i];
    const std::optional<Value>& given = pool_entry(b, sizes, i, axes, "output_size");
    const Expr count = given ? b.sizes({*given}, "output_size")[0] : size;
    const auto start = [=](Expr window) { return window * size / count; };
    const auto end = [=](Expr window) { return ceil_div((window + 1) * size, count); };
    const auto walk = [=](Expr window) -> PoolAxis::Walk {
      const Expr step = window->context->var(start(window), end(window));
      return {step, step};
    };
    result.push_back({first + i, count, walk, [=](Expr w) { return end(w) - start(w); }});
  }
  return result;
}

/// term(element, position, whether that is in `x`) combined over each window along one axis.
/// Outside `x`, the element is `fill`. The term also gets the indices of its result.
Source over_windows(Builder& b, const Source& x, const PoolAxis& along, Combiner combiner,
                    Expr fill, llvm::function_ref<Expr(Indices, Expr, Expr, Expr)> term = {}) {
  return b.map(with(x.shape, along.axis, along.count), [&](Indices at) {
    const auto [step, position] = along.walk(at[along.axis]);
    const Expr inside = in_range(position, x.shape[along.axis]);
    const Expr element = x(with(at, along.axis, position), inside, fill);
    return ir::reduce(combiner, step, term ? term(at, element, position, inside) : element);
  });
}

/// The maxima along one axis, and their int32 positions on it. If the elements of `x` have
/// `earlier` positions on axes before this one, those decide ties first, and the results are int64
/// row-major positions on them all.
std::pair<Source, Source> maxima_along(Builder& b, const Source& x, const PoolAxis& along,
                                       const std::optional<Source>& earlier = {}) {
  const Expr size = x.shape[along.axis];
  b.require(le(size, INT32_MAX), "a pooled axis must be shorter than 2^31, got ", size);
  const Expr lowest = b.context().real(-std::numeric_limits<double>::infinity(), x.type());
  const Source best = over_windows(b, x, along, Combiner::Max, lowest);
  // Where NaN is best, the positions are negated, so that the least of them is the last.
  const Source keys = over_windows(
      b, x, along, Combiner::Min, {}, [&](Indices at, Expr element, Expr position, Expr inside) {
        Expr own = cast(position, DType::Int32);
        if (earlier)
          own = cast((*earlier)(with(at, along.axis, position), inside), DType::Int64) * size +
                position;
        return select(inside & detail::attains(element, best(at)),
                      select(ne(element, element), -own, own),
                      earlier ? b.integer(INT64_MAX) : cast(size - 1, DType::Int32));
      });
  const Source positions = b.map(keys.shape, [&](Indices at) { return abs(keys(at)); });
  const Source result = b.with_gradient(b.map(best.shape, best), [&] {
    const Source winners = b.map(keys.shape, [&](Indices at) {
      return earlier ? cast(positions(at) % size, DType::Int32) : positions(at);
    });
    return over_windows(b, x, along, Combiner::Sum, {},
                        [&](Indices at, Expr element, Expr position, Expr) {
                          const Expr wins = eq(cast(position, DType::Int32), winners(at));
                          return select(wins, element, literal(element, 0));
                        });
  });
  return {result, positions};
}

Source compared(Builder& b, const Value& x) {
  if (x.dtype() == DType::Bool) b.fail<DTypeError>("input must be numbers, got bool");
  return b.tensor(x, compute_type(x.dtype()));
}

/// The last axis goes first, so that of equal elements the first in row-major order wins.
ValuesAndIndices window_maxima(Builder& b, const Value& x, const PoolAxes& axes) {
  const Source input = compared(b, x);
  Source best = input;
  std::vector<Source> positions(axes.size());
  for (size_t i = axes.size(); i-- > 0;)
    std::tie(best, positions[i]) = maxima_along(b, best, axes[i]);
  const Value places = b.map_value(best.shape, [&](Indices at) {
    Exprs indices(at.begin(), at.end());
    for (const auto& [along, table] : llvm::zip(axes, positions)) {
      indices[along.axis] = cast(lookup(table, indices), DType::Int64);
    }
    return ir::ravel(b.context(), Indices(indices).take_back(axes.size()),
                     Indices(input.shape).take_back(axes.size()));
  });
  return {to(b.value(best), x.dtype()), places};
}

/// For windows that are never empty, and whose lengths differ. Those are slow along rows, so the
/// last axis goes last, when the others have shrunk.
ValuesAndIndices uneven_maxima(Builder& b, const Value& x, const PoolAxes& axes) {
  Source best = compared(b, x);
  std::optional<Source> places;
  for (const PoolAxis& along : axes) std::tie(best, places) = maxima_along(b, best, along, places);
  return {to(b.value(best), x.dtype()), to(b.value(*places), DType::Int64)};
}

Value window_means(Builder& b, const Value& x, const PoolAxes& axes, Expr divisor = {}) {
  Source sums = b.tensor(widened(b, x, "input"));
  for (const PoolAxis& along : axes) sums = over_windows(b, sums, along, Combiner::Sum, {});
  return b.map_value(sums.shape, [&](Indices at) {
    Expr count = b.integer(1);
    for (const PoolAxis& along : axes) count = count * along.extent(at[along.axis]);
    return cast(sums(at) / cast(divisor ? divisor : count, sums.type()), x.dtype());
  });
}

}  // namespace

ValuesAndIndices max_pool(const Value& x, int64_t axes, const PoolOptions& options) {
  Builder b("max_pool", x);
  return window_maxima(b, x, sliding_windows(b, x, axes, options, false));
}

Value avg_pool(const Value& x, int64_t axes, const PoolOptions& options, bool count_include_pad,
               const std::optional<Value>& divisor_override) {
  Builder b("avg_pool", x);
  for (const Value& dilation : options.dilation) {
    b.require(eq(b.uniform_integer(dilation, "dilation"), 1), "dilation must be 1");
  }
  Expr divisor;
  if (divisor_override) {
    divisor = b.uniform_integer(*divisor_override, "divisor_override");
    b.require(ne(divisor, 0), "divisor_override must not be 0");
  }
  return window_means(b, x, sliding_windows(b, x, axes, options, count_include_pad), divisor);
}

ValuesAndIndices adaptive_max_pool(const Value& x, int64_t axes, const OutputSize& output_size) {
  Builder b("adaptive_max_pool", x);
  return uneven_maxima(b, x, adaptive_windows(b, x, axes, output_size));
}

Value adaptive_avg_pool(const Value& x, int64_t axes, const OutputSize& output_size) {
  Builder b("adaptive_avg_pool", x);
  const PoolAxes windows = adaptive_windows(b, x, axes, output_size);
  if (llvm::any_of(windows, [](const PoolAxis& along) { return !along.count.equals(1); })) {
    return window_means(b, x, windows);
  }
  // One window takes one loop over all the axes.
  Dims dims;
  for (const PoolAxis& along : windows) dims.push_back(along.axis);
  return mean(x, dims, true);
}

Value interpolate_area(const Value& x, const Shape& size, const std::vector<Value>& scale_factor) {
  Builder b("interpolate", x);
  require_rank(b, x, 3, 5, "input");
  if (size.empty() == scale_factor.empty()) {
    b.fail<ArgumentError>("give either size or scale_factor");
  }
  const int64_t axes = x.rank() - 2;
  OutputSize sizes(size.begin(), size.end());
  for (int64_t i = 0; i < axes && size.empty(); ++i) {
    const Value& scale = pool_entry(b, scale_factor, i, axes, "scale_factor");
    sizes.emplace_back(to_integer(x.size(2 + i) * scale));
  }
  return window_means(b, x, adaptive_windows(b, x, axes, sizes));
}

}  // namespace detfuse
