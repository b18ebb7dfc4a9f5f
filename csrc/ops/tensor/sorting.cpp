#include "csrc/ops/tensor/sorting.h"

#include "csrc/detail/compaction.h"
#include "csrc/detail/gradient_rules.h"
#include "csrc/detail/lines.h"
#include "csrc/detail/positions.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Compaction;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Lines;
using detail::Positions;
using detail::Source;

/// Each element of a slice is a key, and so becomes code.
constexpr int64_t kMaxSliceSize = 32;

Expr rising_key(Expr x) { return cast(x, compute_type(x->type)); }

/// A negated float would still leave NaN last, so its bits are mapped to an integer instead.
Expr falling_key(Expr x) {
  x = rising_key(x);
  if (!is_float(x->type)) return ~x;
  const DType type = x->type == DType::Float64 ? DType::Int64 : DType::Int32;
  const Expr most = x->context->constant(ir::highest(type), type);
  const Expr magnitude = bitcast(x, type) & most;
  return select(ne(x, x), ~most, select(lt(x, 0), magnitude, -magnitude));
}

/// A null `limit` is the whole line.
ValuesAndIndices sort_lines(Builder& b, const Lines& lines, bool descending, Expr limit = {}) {
  const Source& x = lines.input();
  const auto key = [&](Indices at) {
    const Expr element = x(lines.in_input(at));
    return Exprs{descending ? falling_key(element) : rising_key(element)};
  };
  const Positions order = sorted(b, lines.shape(), key, limit);
  // In this form, a later gather at these indices needs no check.
  const auto origin = [&](Indices at) {
    return clamp(lookup(order.table, lines.in_lines(at)), b.integer(0), order.range - 1);
  };
  const auto element = [&](Indices at) {
    return lookup(x, lines.in_input(detail::with_last(lines.in_lines(at), origin(at))));
  };
  const Exprs shape = limit ? lines.resized(limit) : x.shape;
  const Source values = b.with_gradient(b.map(shape, element), [&] {
    const Exprs slot = b.domain(order.shape());
    const Source ranks = b.source(
        b.context().scatter(b.op(), lines.shape(), slot, ir::Combiner::Max,
                            cast(slot.back(), DType::Int32), b.context().boolean(true),
                            detail::with_last(slot, order(slot)), ir::Tensor::Items::Distinct));
    return placed(b, shape, x, [&](Indices at) {
      const Exprs along = lines.in_lines(at);
      return lines.in_input(detail::with_last(along, cast(ranks(along), DType::Int64)));
    });
  });
  return {b.value(values), b.map_value(shape, origin)};
}

/// `count` items, grouped by equal keys.
class Runs {
 public:
  Runs(Builder& b, Expr count, llvm::function_ref<Exprs(Expr item)> keys)
      : order_(sorted(b, count, [&](Indices at) { return keys(at[0]); })),
        heads_(Compaction::of(b, b.map(count, [&](Indices at) {
          Expr differs = eq(at[0], 0);
          for (const auto [own, before] : llvm::zip(keys(order_(at)), keys(order_(at[0] - 1)))) {
            differs = differs | ne(own, before);
          }
          return differs;
        }))) {}

  Expr count() const { return heads_.count(); }
  Expr first_item(Expr run) const { return order_(heads_.place(run)); }

  Source lengths(Builder& b) const {
    return b.map(count(),
                 [&](Indices at) { return heads_.place(at[0] + 1) - heads_.place(at[0]); });
  }

  /// The run of each item, for items that are the elements of `shape`.
  Source inverse(Builder& b, Indices shape) const {
    const Expr place = b.context().axis(order_.range);
    const Source runs = b.source(b.context().scatter(
        b.op(), order_.range, place, ir::Combiner::Max, heads_.count_through(place) - 1,
        b.context().boolean(true), order_(place), ir::Tensor::Items::OneEach));
    return b.map(shape,
                 [&](Indices at) { return lookup(runs, ir::ravel(b.context(), at, shape)); });
  }

 private:
  Positions order_;
  const Compaction& heads_;
};

Unique unique_elements(Builder& b, const Source& x) {
  const auto element = [&](Expr item) { return lookup(x, ir::unravel(item, x.shape)); };
  const Runs runs(b, ir::product(b.context(), x.shape),
                  [&](Expr item) { return Exprs{rising_key(element(item))}; });
  return {b.map_value(runs.count(), [&](Indices at) { return element(runs.first_item(at[0])); }),
          b.value(runs.inverse(b, x.shape)), b.value(runs.lengths(b))};
}

Unique unique_slices(Builder& b, const Lines& lines) {
  const Source& x = lines.input();
  if (x.rank() == 0) b.fail<ShapeError>("with a dim, input must have an axis, got a scalar");
  Exprs slice = lines.shape();
  const Expr count = slice.pop_back_val();
  const Expr volume = ir::product(b.context(), slice);
  b.require(le(volume, kMaxSliceSize), "a slice can have at most ", kMaxSliceSize,
            " elements, got ", slice);
  for (Expr& size : slice) size = b.integer(b.specialize(size, "the size of a slice").bits);

  const auto element = [&](Indices within, Expr item) {
    return lookup(x, lines.in_input(detail::followed_by(within, item)));
  };
  const Runs runs(b, count, [&](Expr item) {
    Exprs keys;
    for (int64_t i = 0; i < ir::product(b.context(), slice)->imm; ++i) {
      keys.push_back(rising_key(element(ir::unravel(b.integer(i), slice), item)));
    }
    return keys.empty() ? Exprs{b.integer(0)} : keys;
  });
  const Value values = b.map_value(lines.resized(runs.count()), [&](Indices at) {
    const Exprs along = lines.in_lines(at);
    return element(Indices(along).drop_back(), runs.first_item(along.back()));
  });
  return {values, b.value(runs.inverse(b, count)), b.value(runs.lengths(b))};
}

}  // namespace

ValuesAndIndices sort(const Value& x, int64_t dim, bool descending) {
  Builder b("sort", x);
  return sort_lines(b, Lines(b, x, dim), descending);
}

Value argsort(const Value& x, int64_t dim, bool descending) {
  Builder b("argsort", x);
  return sort_lines(b, Lines(b, x, dim), descending).indices;
}

ValuesAndIndices topk(const Value& x, const Value& k, int64_t dim, bool largest) {
  Builder b("topk", {x, k});
  const Lines lines(b, x, dim);
  const Expr limit = b.uniform_integer(k, "k");
  const Expr length = lines.shape().back();
  b.require(ge(limit, 0) & le(limit, length), "k must be in 0..", length, ", got ", limit);
  return sort_lines(b, lines, largest, limit);
}

Unique unique(const Value& x, std::optional<int64_t> dim) {
  Builder b("unique", x);
  return dim ? unique_slices(b, Lines(b, x, *dim)) : unique_elements(b, b.tensor(x));
}

}  // namespace detfuse
