#include "csrc/ops/tensor/scatter.h"

#include <functional>

#include "csrc/detail/gradient_rules.h"
#include "csrc/detail/indices.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Element;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Locator;
using detail::Ranges;
using detail::Source;
using detail::Subscript;
using ir::Combiner;

using ValueAt = std::function<Expr(Indices)>;

/// The type in which values of `type` are combined.
DType working_type(DType type) {
  return is_float(type) ? compute_type(type) : std::max(type, DType::Int32);
}

/// Items that data sends to elements of a tensor. They are collected in tables, whose cells are the
/// positions that `within` gives.
///
/// A slice along which the destination does not otherwise change is a channel. Channels are never
/// sorted, and a table of what holds for all of them has one element along each.
class Writes {
 public:
  /// `destination` says where the items at `at`, a domain, go on the axes that `ranges` leave.
  /// Those that are out of range go nowhere.
  Writes(Builder& b, Source x, Exprs at, Ranges ranges, Exprs destination)
      : b_(b),
        x_(std::move(x)),
        at_(std::move(at)),
        ranges_(std::move(ranges)),
        cell_(std::move(destination)),
        table_shape_(x_.shape) {
    for (size_t axis = 0; axis < x_.rank(); ++axis) {
      if (!ranges_.fixed[axis]) continue;
      cell_[axis] = b.integer(0);
      table_shape_[axis] = b.integer(1);
    }
    for (const auto& [axis, place, stride] : ranges_.slices) {
      cell_[axis] = at_[place];
      table_shape_[axis] = at_[place][1];
    }
  }

  /// The target, with the last value for each element in its place.
  Value overwrite(const ValueAt& value) const {
    // A cell fixes an item's place in each slice, so only the other axes tell rivals apart.
    Exprs rivals = at_;
    for (const auto& range : ranges_.slices) rivals.erase(llvm::find(rivals, at_[range.place]));
    const Exprs sizes = ir::shape_of(rivals);
    const Expr own = ir::ravel(b_.context(), rivals, sizes);
    const Source winners = without_channels(Combiner::Max, own);
    const auto winner_of = [&](const Element& cell) { return read(winners, cell, b_.integer(-1)); };
    const auto replaced = [&](llvm::function_ref<Expr(const Element&)> written) {
      return b_.map(x_.shape, [&](Indices position) {
        const Element cell = within(b_, ranges_, position);
        return select(cell.mask & ge(winner_of(cell), 0), written(cell), x_(position));
      });
    };
    const Source result = replaced([&](const Element& cell) {
      const Expr number =
          clamp(winner_of(cell), b_.integer(0), ir::product(b_.context(), sizes) - 1);
      Exprs item = substitute(at_, rivals, ir::unravel(number, sizes));
      for (const auto& range : ranges_.slices) item[range.place] = cell.indices[range.axis];
      return value(item);
    });
    // The gradient of a sum is a gather, where that of the load of the winner would sort.
    return b_.value(b_.with_gradient(result, [&] {
      const Source sums = sum_of(value, eq(winner_of(item_cell()), own));
      return replaced([&](const Element& cell) { return cast(read(sums, cell, {}), x_.type()); });
    }));
  }

  /// The target, with the values for each element combined.
  Value combine(Combiner combiner, const ValueAt& value, bool include_self = true,
                bool mean = false) const {
    const DType type = working_type(x_.type());
    if (is_float(type)) {
      const Expr items = ir::product(b_.context(), ir::shape_of(axes_without_channels()));
      b_.require(le(items, INT32_MAX), "there must be fewer than 2^31 indices, got ", items);
    }
    const Source totals = table(table_shape_, at_, cell_, combiner, cast(value(at_), type));
    const Source counts = without_channels(Combiner::Sum, b_.integer(1));
    const Source result = b_.map(x_.shape, [&](Indices position) {
      const Element cell = within(b_, ranges_, position);
      const Expr count = read(counts, cell, b_.integer(0));
      Expr total = read(totals, cell, {});
      if (include_self) total = ir::combine(combiner, cast(x_(position), type), total);
      if (mean) {
        // A sum of integers wraps in its own type first.
        if (!is_float(type)) total = cast(cast(total, x_.type()), type);
        total = total / cast(count + (include_self ? 1 : 0), type);
      }
      return select(include_self ? cell.mask : gt(count, 0), cast(total, x_.type()), x_(position));
    });
    if (combiner == Combiner::Sum) return b_.value(result);
    return b_.value(b_.with_gradient(
        result, [&] { return mean_of_best(combiner, value, totals, include_self); }));
  }

 private:
  /// For each element, the mean of the values that attain its minimum or maximum, so that they
  /// share its gradient evenly. `best` is that extreme among the items alone.
  Source mean_of_best(Combiner combiner, const ValueAt& value, const Source& best,
                      bool include_self) const {
    const DType type = best.type();
    const Expr zero = b_.context().real(0, type);
    const Expr tied = detail::attains(cast(value(at_), type), read(best, item_cell(), {}));
    const Source sums = sum_of(value, tied);
    const Source ties = table(table_shape_, at_, cell_, Combiner::Sum, cast(tied, type));
    return b_.map(x_.shape, [&](Indices position) {
      const Element cell = within(b_, ranges_, position);
      const Expr self = cast(x_(position), type);
      const Expr count = read(ties, cell, {});
      Expr items_win = gt(count, 0);
      Expr self_wins = ~items_win;
      if (include_self) {
        const Expr overall = ir::combine(combiner, self, read(best, cell, {}));
        items_win = items_win & detail::attains(read(best, cell, {}), overall);
        self_wins = self_wins | detail::attains(self, overall);
      }
      return (select(self_wins, self, zero) + select(items_win, read(sums, cell, {}), zero)) /
             (cast(self_wins, type) + select(items_win, count, zero));
    });
  }

  /// The cell of the item at `at_`. Only a surrogate may read it, since it can be out of range.
  Element item_cell() const { return {cell_, b_.context().boolean(true)}; }

  /// A table of the sums of the values for which `counts` holds.
  Source sum_of(const ValueAt& value, Expr counts) const {
    const Expr term = cast(value(at_), working_type(x_.type()));
    return table(table_shape_, at_, cell_, Combiner::Sum, select(counts, term, literal(term, 0)));
  }

  bool is_channel(Expr axis) const {
    return llvm::is_contained(cell_, axis) &&
           llvm::count_if(cell_, [axis](Expr index) { return index.uses(axis); }) == 1;
  }

  Exprs axes_without_channels() const {
    Exprs axes = at_;
    llvm::erase_if(axes, [&](Expr axis) { return is_channel(axis); });
    return axes;
  }

  Source table(Indices shape, Indices axes, Indices cell, Combiner combiner, Expr value) const {
    return b_.source(b_.context().scatter(b_.op(), shape, axes, combiner, value,
                                          b_.context().boolean(true), cell));
  }

  Source without_channels(Combiner combiner, Expr value) const {
    Exprs shape = table_shape_;
    Exprs cell = cell_;
    for (const auto& range : ranges_.slices) {
      if (!is_channel(at_[range.place])) continue;
      shape[range.axis] = b_.integer(1);
      cell[range.axis] = b_.integer(0);
    }
    return table(shape, axes_without_channels(), cell, combiner, value);
  }

  Expr read(const Source& table, Element cell, Expr fill) const {
    for (size_t axis = 0; axis < table.rank(); ++axis) {
      if (table.shape[axis].equals(1)) cell.indices[axis] = b_.integer(0);
    }
    return table(cell.indices, cell.mask, fill);
  }

  Builder& b_;
  Source x_;
  Exprs at_;
  Ranges ranges_;
  Exprs cell_;
  Exprs table_shape_;
};

/// Items of `shape` that go to `index(item)` on `axis`, and keep their place on the other axes.
Writes writes_along(Builder& b, const Locator& locator, size_t axis, Indices shape,
                    llvm::function_ref<Expr(Indices)> index) {
  Ranges ranges{{}, Exprs(shape.size())};
  for (size_t other = 0; other < shape.size(); ++other) {
    if (other == axis) continue;
    ranges.slices.push_back({other, other, {b.integer(0), b.integer(1), shape[other]}});
  }
  const Exprs at = b.domain(shape);
  return {b, locator.target(), at, ranges, locator.moved(at, axis, index(at)).indices};
}

Source written_tensor(Builder& b, const Value& values, const Source& x, std::string_view what) {
  if (values.dtype() != x.type()) {
    b.fail<DTypeError>(what, " must be ", x.type(), ", as input is, got ", values.dtype());
  }
  return b.tensor(values);
}

ValueAt written_scalar(Builder& b, const Value& value, const Source& x, std::string_view what) {
  return [element = b.element(value, x.type(), what)](Indices) { return element; };
}

/// The items of `scatter` and `scatter_reduce`.
std::pair<Writes, ValueAt> elementwise_writes(Builder& b, const Value& x, int64_t dim,
                                              const Value& index, const Value& src,
                                              std::string_view out_of_range) {
  const Source input = with_an_axis(b, x);
  const Source indices = b.tensor(index);
  const size_t axis = b.axis(dim, input.rank());
  require_within(b, indices, input, "input", axis);
  ValueAt value;
  if (src.rank() == 0) {
    value = written_scalar(b, src, input, "src");
  } else {
    const Source values = written_tensor(b, src, input, "src");
    require_within(b, indices, values, "src", std::nullopt);
    value = [values](Indices at) { return lookup(values, at); };
  }
  const Locator locator = Locator::for_writes(b, input, out_of_range, false);
  locator.declare(indices, axis);
  return {writes_along(b, locator, axis, indices.shape,
                       [&](Indices at) { return index_at(indices, at); }),
          value};
}

/// `values` as the elements of a selection. As in PyTorch, they may have more axes of size 1.
ValueAt broadcast_values(Builder& b, Source values, Indices shape) {
  Exprs padded(std::max(values.rank(), shape.size()) - shape.size(), b.integer(1));
  llvm::append_range(padded, shape);
  values = b.stretch(values, padded, [&](Expr fits) {
    b.require(fits, "values of shape ", values.shape, " do not broadcast to ", shape);
  });
  return [values](Indices at) {
    Exprs indices(values.rank(), values.context->integer(0));
    for (size_t back = 1; back <= std::min(values.rank(), at.size()); ++back) {
      if (!values.shape.rbegin()[back - 1].equals(1))
        indices.rbegin()[back - 1] = at.rbegin()[back - 1];
    }
    return lookup(values, indices);
  };
}

/// `index_put` with an invertible subscript. Each element can then tell which value is its own, so
/// nothing is scattered. The mask is counted only if the values differ along it.
Value put_in_place(Builder& b, const Source& x, const Subscript& subscript, const Source& values,
                   bool accumulate) {
  Exprs shape = subscript.sizes();
  bool counted = false;
  if (!subscript.masks().empty()) {
    const size_t back = shape.size() + 1 - subscript.place();
    counted = values.rank() >= back && !b.adopt(eq(values.shape.rbegin()[back - 1], 1));
    shape.insert(shape.begin() + subscript.place(), b.integer(1));
  }
  if (counted) shape = subscript.shape();
  const ValueAt value = broadcast_values(b, values, shape);
  const auto replaced = [&](llvm::function_ref<Expr(Indices position, Indices item)> own) {
    return b.map(x.shape, [&](Indices position) {
      const Element item = subscript.item_of(position, counted);
      Expr written = own(position, item.indices);
      if (accumulate) {
        const DType type = working_type(x.type());
        written = cast(cast(x(position), type) + cast(written, type), x.type());
      }
      return select(item.mask, written, x(position));
    });
  };
  const Source result = replaced([&](Indices, Indices item) { return value(item); });
  if (!counted) return b.value(result);
  return b.value(b.with_gradient(result, [&] {
    const Source spread = placed(b, x.shape, b.map(shape, value),
                                 [&](Indices item) { return subscript(item).indices; });
    return replaced([&](Indices position, Indices) { return cast(spread(position), x.type()); });
  }));
}

}  // namespace

Value scatter(const Value& x, int64_t dim, const Value& index, const Value& src,
              std::string_view out_of_range) {
  Builder b("scatter", {x, index, src});
  const auto [writes, value] = elementwise_writes(b, x, dim, index, src, out_of_range);
  return writes.overwrite(value);
}

Value scatter_reduce(const Value& x, int64_t dim, const Value& index, const Value& src,
                     std::string_view reduce, bool include_self, std::string_view out_of_range) {
  Builder b("scatter_reduce", {x, index, src});
  constexpr Combiner kCombiners[] = {Combiner::Sum, Combiner::Sum, Combiner::Max, Combiner::Min};
  const Combiner combiner = kCombiners[b.option("reduce", reduce, {"sum", "mean", "amax", "amin"})];
  const bool mean = reduce == "mean";
  if (mean && x.dtype() == DType::Bool) b.fail<DTypeError>("a mean needs numbers, got bool");
  const auto [writes, value] = elementwise_writes(b, x, dim, index, src, out_of_range);
  return writes.combine(combiner, value, include_self, mean);
}

Value index_add(const Value& x, int64_t dim, const Value& index, const Value& source,
                const Value& alpha, std::string_view out_of_range) {
  Builder b("index_add", {x, index, source, alpha});
  const Source input = with_an_axis(b, x);
  const Source indices = b.tensor(index);
  const size_t axis = b.axis(dim, input.rank());
  if (indices.rank() > 1) b.fail<ShapeError>("index must be a vector, got ", indices.shape);
  if (is_float(alpha.dtype()) && !is_float(input.type())) {
    b.fail<DTypeError>("alpha must be an integer for input of type ", input.type());
  }
  const Exprs shape = detail::with(input.shape, axis, ir::product(b.context(), indices.shape));
  ValueAt value;
  if (source.rank() == 0) {
    value = written_scalar(b, source, input, "source");
  } else {
    const Source values = written_tensor(b, source, input, "source");
    b.require(has_shape(values, shape), "source must be ", shape, ", got ", values.shape);
    value = values;
  }
  const Expr factor = b.element(alpha, working_type(input.type()), "alpha");
  const Locator locator = Locator::for_writes(b, input, out_of_range, false);
  locator.declare(indices, axis);
  const Writes writes = writes_along(
      b, locator, axis, shape, [&](Indices at) { return indices(at.slice(axis, indices.rank())); });
  return writes.combine(Combiner::Sum,
                        [&](Indices at) { return cast(value(at), factor->type) * factor; });
}

Value index_put(const Value& x, const std::vector<Index>& indices, const Value& values,
                bool accumulate, std::string_view out_of_range) {
  Builder b("index_put", {x, values});
  const Source input = b.tensor(x);
  const Locator locator = Locator::for_writes(b, input, out_of_range, true);
  const Subscript subscript(b, locator, Subscript::completed(b, input, indices));
  const bool slices_only = subscript.tensors().empty() && subscript.masks().empty();
  const Source written = values.rank() == 0 ? b.map({}, written_scalar(b, values, input, "values"))
                         : slices_only      ? b.tensor(values, input.type())
                                            : written_tensor(b, values, input, "values");
  if (subscript.is_invertible()) {
    return put_in_place(b, input, subscript, written, accumulate);
  }
  const Exprs shape = subscript.shape();
  const ValueAt value = broadcast_values(b, written, shape);
  const Exprs at = b.domain(shape);
  const Writes writes(b, input, at, subscript.ranges(), subscript(at).indices);
  return accumulate ? writes.combine(Combiner::Sum, value) : writes.overwrite(value);
}

}  // namespace detfuse
