#include "csrc/ops/tensor/reductions.h"

#include "csrc/detail/gradient_rules.h"
#include "csrc/detail/lines.h"
#include "csrc/detail/pointwise.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;
using ir::Combiner;

/// A tensor, and those of its axes that an op reduces.
class Reduction {
 public:
  Reduction(std::string_view op, const Value& x, const Dims& dims, bool keepdim)
      : b_(op, x), x_(b_.tensor(x)), reduced_(b_.axes(dims, x_.rank())), keepdim_(keepdim) {
    if (dims.empty()) reduced_.assign(x_.rank(), true);
  }

  Builder& builder() { return b_; }
  const Source& input() const { return x_; }

  /// How many elements go into each result.
  Expr count() const {
    Expr total = b_.integer(1);
    for (size_t axis = 0; axis < x_.rank(); ++axis) {
      if (reduced_[axis]) total = total * x_.shape[axis];
    }
    return total;
  }

  void require_elements() {
    for (size_t axis = 0; axis < x_.rank(); ++axis) {
      if (!reduced_[axis]) continue;
      b_.require(gt(x_.shape[axis], 0), "cannot reduce over the empty axis ", axis, " of ",
                 x_.shape);
    }
  }

  /// finish(term(indices) combined over the reduced axes). Adjacent axes share one loop.
  Source apply(Combiner combiner, llvm::function_ref<Expr(Indices)> term,
               llvm::function_ref<Expr(Expr)> finish) {
    Exprs shape;
    for (size_t axis = 0; axis < x_.rank(); ++axis) {
      if (!reduced_[axis] || keepdim_)
        shape.push_back(reduced_[axis] ? b_.integer(1) : x_.shape[axis]);
    }
    return b_.map(shape, [&](Indices at) {
      Exprs indices;
      Exprs loops;
      while (indices.size() < x_.rank()) {
        const size_t first = indices.size();
        size_t run = 0;
        while (first + run < x_.rank() && reduced_[first + run]) ++run;
        if (run == 0) {
          indices.push_back(at.front());
          at = at.drop_front();
          continue;
        }
        const Indices sizes = Indices(x_.shape).slice(first, run);
        loops.push_back(b_.context().axis(ir::product(b_.context(), sizes)));
        llvm::append_range(indices, ir::unravel(loops.back(), sizes));
        if (keepdim_) at = at.drop_front(run);
      }
      if (loops.empty()) loops.push_back(b_.context().axis(b_.integer(1)));
      Expr result = term(indices);
      for (const Expr loop : llvm::reverse(loops)) result = ir::reduce(combiner, loop, result);
      return finish(result);
    });
  }

  /// The elements as `type`, combined in its compute type. The Arg kinds give int64.
  Value combine(Combiner combiner, DType type) {
    const DType working =
        is_arg(combiner) && type == DType::Bool ? DType::UInt8 : compute_type(type);
    return b_.value(apply(
        combiner, [&](Indices at) { return cast(cast(x_(at), type), working); },
        [&](Expr total) { return is_arg(combiner) ? total : cast(total, type); }));
  }

  Value best(Combiner combiner) {
    require_elements();
    return combine(combiner, x_.type());
  }

  /// The minimum or the maximum, whose gradient the elements that attain it share evenly.
  Value shared_best(Combiner combiner) {
    const Source result = b_.tensor(best(combiner));
    return b_.value(b_.with_gradient(result, [&] {
      const DType type = compute_type(x_.type());
      const Source peak = b_.detached(result);
      const auto is_best = [&](Indices at) {
        return detail::attains(cast(x_(at), type), cast(peak(result_of(at)), type));
      };
      const Source ties = apply(
          Combiner::Sum, [&](Indices at) { return cast(is_best(at), DType::Int64); },
          [&](Expr total) { return cast(total, type); });
      const Source sums = apply(
          Combiner::Sum,
          [&](Indices at) {
            return select(is_best(at), cast(x_(at), type), b_.context().real(0, type));
          },
          [](Expr total) { return total; });
      return b_.map(result.shape, [&](Indices at) { return sums(at) / ties(at); });
    }));
  }

  /// The position of the result that the element at `at` goes into.
  Exprs result_of(Indices at) const {
    Exprs position;
    for (size_t axis = 0; axis < x_.rank(); ++axis) {
      if (!reduced_[axis] || keepdim_)
        position.push_back(reduced_[axis] ? b_.integer(0) : at[axis]);
    }
    return position;
  }

 private:
  Builder b_;
  Source x_;
  llvm::SmallVector<bool> reduced_;
  bool keepdim_;
};

Dims dims_of(std::optional<int64_t> dim) { return dim ? Dims{*dim} : Dims{}; }

Value truth(std::string_view op, Combiner combiner, const Value& x, const Dims& dims,
            bool keepdim) {
  Reduction reduction(op, x, dims, keepdim);
  // PyTorch keeps uint8 here.
  const DType type = x.dtype() == DType::UInt8 ? DType::UInt8 : DType::Bool;
  return reduction.builder().value(reduction.apply(
      combiner, [&](Indices at) { return cast(reduction.input()(at), DType::Bool); },
      [&](Expr result) { return cast(result, type); }));
}

Value normalise(std::string_view op, const Value& x, int64_t dim, bool logarithm) {
  Reduction reduction(op, x, {dim}, true);
  Builder& b = reduction.builder();
  const Source& input = reduction.input();
  b.require_float(input, "input");
  const auto element = [&](Indices at) { return cast(input(at), compute_type(input.type())); };
  const auto exponential = [](Expr e) { return ir::math(ir::MathFn::Exp, e); };

  const Source peak = reduction.apply(Combiner::Max, element, [](Expr e) { return e; });
  // The result does not depend on the shift, so that needs no gradient.
  const auto shifted = [&](Indices at) { return element(at) - detached(peak.broadcast_at(at)); };
  const Source total = reduction.apply(
      Combiner::Sum, [&](Indices at) { return exponential(shifted(at)); },
      [&](Expr e) { return logarithm ? ir::math(ir::MathFn::Log, e) : e; });
  return b.map_value(input.shape, [&](Indices at) {
    const Expr norm = total.broadcast_at(at);
    return cast(logarithm ? shifted(at) - norm : exponential(shifted(at)) / norm, input.type());
  });
}

}  // namespace

Value sum(const Value& x, const Dims& dims, bool keepdim, std::optional<DType> dtype) {
  Reduction reduction("sum", x, dims, keepdim);
  const DType own = reduction.input().type();
  const DType type = dtype.value_or(is_float(own) ? own : DType::Int64);
  return reduction.combine(type == DType::Bool ? Combiner::Max : Combiner::Sum, type);
}

Value mean(const Value& x, const Dims& dims, bool keepdim, std::optional<DType> dtype) {
  Reduction reduction("mean", x, dims, keepdim);
  Builder& b = reduction.builder();
  const Source& input = reduction.input();
  const DType type = dtype.value_or(input.type());
  if (!is_float(type)) b.fail<DTypeError>("input or dtype must be floating point, got ", type);
  return b.value(reduction.apply(
      Combiner::Sum, [&](Indices at) { return cast(cast(input(at), type), compute_type(type)); },
      [&](Expr total) { return cast(total / cast(reduction.count(), total->type), type); }));
}

Value any(const Value& x, const Dims& dims, bool keepdim) {
  return truth("any", Combiner::Max, x, dims, keepdim);
}

Value all(const Value& x, const Dims& dims, bool keepdim) {
  return truth("all", Combiner::Min, x, dims, keepdim);
}

Value amax(const Value& x, const Dims& dims, bool keepdim) {
  return Reduction("amax", x, dims, keepdim).shared_best(Combiner::Max);
}

Value amin(const Value& x, const Dims& dims, bool keepdim) {
  return Reduction("amin", x, dims, keepdim).shared_best(Combiner::Min);
}

Value argmax(const Value& x, std::optional<int64_t> dim, bool keepdim) {
  return Reduction("argmax", x, dims_of(dim), keepdim).best(Combiner::ArgMax);
}

Value argmin(const Value& x, std::optional<int64_t> dim, bool keepdim) {
  return Reduction("argmin", x, dims_of(dim), keepdim).best(Combiner::ArgMin);
}

ValuesAndIndices max(const Value& x, int64_t dim, bool keepdim) {
  Reduction reduction("max", x, {dim}, keepdim);
  return {reduction.best(Combiner::Max), reduction.best(Combiner::ArgMax)};
}

ValuesAndIndices min(const Value& x, int64_t dim, bool keepdim) {
  Reduction reduction("min", x, {dim}, keepdim);
  return {reduction.best(Combiner::Min), reduction.best(Combiner::ArgMin)};
}

Value cumsum(const Value& x, int64_t dim, std::optional<DType> dtype) {
  Builder b("cumsum", x);
  const detail::Lines lines(b, x, dim);
  const Source& input = lines.input();
  const DType type = dtype.value_or(is_float(input.type()) ? input.type() : DType::Int64);
  const Exprs axes = b.domain(lines.shape());
  const Expr term = cast(cast(input(lines.in_input(axes)), type), compute_type(type));
  const Combiner combiner = type == DType::Bool ? Combiner::Max : Combiner::Sum;
  const Source totals = b.source(b.context().scan(b.op(), axes, combiner, term));
  return b.map_value(input.shape,
                     [&](Indices at) { return cast(totals(lines.in_lines(at)), type); });
}

Value logsumexp(const Value& x, const Dims& dims, bool keepdim) {
  Reduction reduction("logsumexp", x, dims, keepdim);
  const DType type = is_float(x.dtype()) ? x.dtype() : DType::Float32;
  const auto element = [&](Indices at) { return cast(reduction.input()(at), compute_type(type)); };
  const Source shift = reduction.apply(Combiner::Max, element, [](Expr peak) {
    return detached(select(detail::is_finite(peak), peak, literal(peak, 0)));
  });
  const Source logs = reduction.apply(
      Combiner::Sum,
      [&](Indices at) {
        return ir::math(ir::MathFn::Exp, element(at) - shift(reduction.result_of(at)));
      },
      [](Expr total) { return ir::math(ir::MathFn::Log, total); });
  return reduction.builder().map_value(
      logs.shape, [&](Indices at) { return cast(logs(at) + shift(at), type); });
}

Value softmax(const Value& x, int64_t dim) { return normalise("softmax", x, dim, false); }
Value log_softmax(const Value& x, int64_t dim) { return normalise("log_softmax", x, dim, true); }

}  // namespace detfuse
