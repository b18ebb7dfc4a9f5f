// Ops that are Sorts, Scans, Scatters and Suppresses, and those whose sizes come from data.

#include "tests/fuzz/draft.h"

namespace detfuse::fuzz {
namespace {

Value numeric_operand(Draft& d, int64_t growth = 1) {
  const Value x = d.operand(growth);
  return x.dtype() == DType::Bool ? to(x, DType::Int32) : x;
}

/// A bool for each row.
Value row_mask(Draft& d, const Value& x) {
  const Value above = x > d.number(-7, 5);
  return x.rank() == 1 ? above : any(slice(flatten(above, 1), 1, {{}, 1}), {1});
}

Value sorted(Draft& d) {
  const Value x = numeric_operand(d, 2);
  const int64_t axis = d.axis_of(x);
  const bool descending = d.one_in(2);
  const ValuesAndIndices result =
      d.one_in(2) ? topk(x, minimum(x.size(axis), d.number(0, d.pick({5, 300}))), axis, descending)
                  : sort(x, axis, descending);
  return d.one_in(3) ? result.indices : result.values;
}

Value distinct(Draft& d) {
  const Value x = numeric_operand(d, 4);
  const bool rows = x.rank() == 2 && !x.size(1).is_counted() && Draft::most(x.size(1)) <= 4;
  const Unique found = rows ? unique(x, 0) : unique(x);
  return d.pick({found.values, found.values, found.inverse, found.counts});
}

Value scanned(Draft& d) {
  const Value x = d.operand();
  return cumsum(x, d.axis_of(x));
}

Value scattered(Draft& d) {
  const Value x = numeric_operand(d, 2);
  const int64_t axis = d.axis_of(x);
  const std::string rule = d.pick({"raise", "clamp", "drop"});
  Shape shape = x.shape();
  shape[axis] = d.number(0, std::min<int64_t>(2 * Draft::most(shape[axis]) + 1, d.pick({9, 3000})));
  const Value target = d.one_in(3)   ? x
                       : d.one_in(2) ? d.filling(shape, 0, 4, x.dtype())
                                     : full(d.graph, shape, 2, x.dtype());
  const auto at = [&](const Shape& items) {
    return d.indices(items, target.size(axis), rule != "raise");
  };
  std::vector<Index> subscript(axis, Slice{});
  switch (d.between(0, 3)) {
    case 0: return index_add(target, axis, at({x.size(axis)}), x, d.between(1, 2), rule);
    case 1: return scatter(target, axis, at(x.shape()), d.one_in(4) ? 3 : x, rule);
    case 2:
      subscript.emplace_back(at({x.size(axis)}));
      return index_put(target, subscript, x, d.one_in(2), rule);
    default: break;
  }
  const char* combiner = d.pick({"sum", "amax", "amin", "mean"});
  return scatter_reduce(target, axis, at(x.shape()), x, combiner, d.one_in(2), rule);
}

Value selected(Draft& d) {
  const Value x = numeric_operand(d, 2);
  switch (d.pick({0, 0, 0, 1, 2, 3, 4})) {
    case 0: return x(row_mask(d, x));
    case 1: return masked_select(x, x > d.number(-7, 5));
    case 2: return nonzero(x > d.number(-7, 5));
    default: break;
  }
  const Value chosen = row_mask(d, x);
  return d.one_in(2) ? index_put(x, {chosen}, flip(x(chosen), {0})) : cat({x(chosen), x(~chosen)});
}

/// Tests of two numbers. All but the last show keys or extents, by which schedules skip pairs.
std::function<Value(const Value&, const Value&)> any_conflict(Draft& d) {
  const Value reach = d.number(0, 3) / d.pick({1, 1, 64});
  const Value share = d.number(-1, 4) / 4;
  return [reach, share, kind = d.between(0, 5)](const Value& a, const Value& b) {
    switch (kind) {
      case 0: return abs(a - b) < reach;
      case 1: return a == b;
      case 2: return (floor(a / 2) == floor(b / 2)) & (square(a / 1 - b / 1) <= reach);
      case 3: return (a <= b + reach) & (b < a + reach);
      case 4: return clamp(minimum(a + reach, b + reach) - maximum(a, b), 0) / reach > share;
      default: return a - b > reach;
    }
  };
}

Value suppressed(Draft& d) {
  const bool batched = d.one_in(3);
  const Value x = Draft::as_rank(numeric_operand(d, 8), batched ? 2 : 1);
  const auto conflict = any_conflict(d);
  const Value allowed = d.one_in(2) ? x > -4 : Value(true);
  // The interpreter tries each item against all that it has kept.
  const bool limited = Draft::most(x.size(-1)) > 1500 || d.one_in(2);
  const auto limit = limited ? std::optional(d.number(0, 30)) : std::nullopt;
  // A load that is out of range is no error here.
  const int64_t shift = d.pick({0, 0, 0, 1});
  if (!batched) {
    const auto near = [&](const Value& i, const Value& j) {
      return conflict(load(x, {i}), load(x, {j + shift}));
    };
    return x(suppress(d.graph, x.size(0), near, allowed, limit));
  }
  const auto near = [&](const Value& row, const Value& i, const Value& j) {
    return conflict(load(x, {row, i - shift}), load(x, {row, j}));
  };
  const KeptPositions kept = batched_suppress(d.graph, x.size(0), x.size(1), near, allowed, limit);
  return d.one_in(4) ? kept.counts : gather(x, 1, kept.positions, "fill", 1);
}

/// A gradient that later steps use, or differentiate again.
Value gradient(Draft& d) {
  const Value y = d.as_real(d.operand());
  if (d.variables.empty()) return y;
  return grad({y * y}, {d.variables[d.between(0, std::ssize(d.variables) - 1)].second})[0];
}

}  // namespace

std::vector<Step> stage_steps() {
  return {{"sort", 8, sorted},        {"unique", 1, distinct}, {"cumsum", 8, scanned},
          {"scatter", 12, scattered}, {"mask", 9, selected},   {"suppress", 5, suppressed},
          {"grad", 3, gradient}};
}

}  // namespace detfuse::fuzz
