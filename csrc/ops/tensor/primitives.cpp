#include "csrc/ops/tensor/primitives.h"

#include <array>

#include "csrc/core/promotion.h"
#include "csrc/detail/positions.h"
#include "ir/passes/bounds.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;
using detail::strong_type;
using ir::Combiner;

/// While it lives, values may depend on `indices`.
class Body {
 public:
  Body(const Builder& b, Indices indices) : trace_(b.trace()), count_(indices.size()) {
    llvm::append_range(trace_.open_indices, indices);
    ++trace_.open_bodies;
  }
  ~Body() {
    trace_.open_indices.pop_back_n(count_);
    --trace_.open_bodies;
  }
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;

 private:
  detail::Trace& trace_;
  size_t count_;
};

Expr result_of(Builder& b, const Value& returned) {
  return cast(b.scalar(returned, "the body's result"), strong_type(returned));
}

Expr loop_index(Builder& b, const Value& lo, const Value& hi) {
  const Expr first = b.index(lo, "lo");
  return b.context().var(first, b.index(hi, "hi"));
}

/// The type of one of a fold's accumulators, while that is being found.
struct Accumulator {
  DType type;
  bool weak;
  bool operator==(const Accumulator&) const = default;
};

Value load_from(Builder& b, const ir::Tensor* tensor, Exprs positions,
                const std::vector<Value>& indices, const Value& mask, const Value& fill) {
  const size_t rank = tensor->rank() - positions.size();
  if (indices.size() != rank) {
    b.fail<ShapeError>("each of ", rank, " axes needs one index, got ", indices.size());
  }
  if (mask.dtype() != DType::Bool) b.fail<DTypeError>("mask must be bool, got ", mask.dtype());
  for (const Value& index : indices) positions.push_back(b.index(index, "an index"));
  const Expr condition = b.scalar(mask, "mask");
  return b.scalar_result(
      ir::load(b.context(), tensor, positions, condition, b.element(fill, tensor->type, "fill")));
}

/// `shape` ends in the number of items. `conflict` gets a segment's indices, then i and j.
detail::Positions keep_greedily(Builder& b, Indices shape,
                                llvm::function_ref<Value(const std::vector<Value>&)> conflict,
                                const Value& mask, const std::optional<Value>& limit) {
  b.require(le(shape.back(), INT32_MAX), "n must be below 2^31, got ", shape.back());
  if (mask.dtype() != DType::Bool) b.fail<DTypeError>("mask must be bool, got ", mask.dtype());
  const Source given = b.tensor(mask);
  const auto demand = [&](Expr fits) {
    b.require(fits, "mask must broadcast to ", shape, ", got ", given.shape);
  };
  demand(b.context().boolean(given.rank() <= shape.size()));
  const Source allowed = b.stretch(given, shape, demand);

  const auto test = [&](Indices earlier, Indices later) {
    const Exprs axes = detail::followed_by(earlier, later.back());
    const Body scope(b, axes);
    std::vector<Value> indices;
    for (const Expr axis : axes) indices.push_back(b.value(axis));
    const Expr result = result_of(b, conflict(indices));
    if (result->type != DType::Bool) {
      b.fail<DTypeError>("the predicate must give a bool, got ", result->type);
    }
    b.require_closed(result, axes);
    // No check covers these loads, and once their sources are inlined it is too late to mask them.
    return ir::guard_loads(result, {})[0];
  };
  return suppress(b, shape, test,
                  b.map(shape, [&](Indices at) { return allowed.broadcast_at(at); }),
                  limit ? limit_argument(b, *limit, "limit") : Expr());
}

}  // namespace

Value compute(const Graph& graph, const Shape& shape,
              const std::function<Value(const std::vector<Value>&)>& body, std::string name) {
  Builder b(name, graph);
  return b.map_value(b.sizes(shape, "shape"), [&](Indices at) {
    const Body scope(b, at);
    std::vector<Value> indices;
    for (const Expr index : at) indices.push_back(b.value(index));
    return result_of(b, body(indices));
  });
}

Value reduce(const Graph& graph, const Value& lo, const Value& hi,
             const std::function<Value(const Value&)>& body, std::string_view combiner) {
  Builder b("reduce", graph);
  const auto how = static_cast<Combiner>(
      b.option("combiner", combiner, {"sum", "min", "max", "argmin", "argmax"}));
  const Expr var = loop_index(b, lo, hi);
  const Expr term = [&] {
    const Body scope(b, var);
    return result_of(b, body(b.value(var)));
  }();
  DType type = term->type;
  if (how == Combiner::Sum && !is_float(type)) type = DType::Int64;
  if (is_arg(how) && type == DType::Bool) type = DType::UInt8;
  const Expr total = ir::reduce(how, var, cast(term, compute_type(type)));
  return b.scalar_result(is_arg(how) ? total : cast(total, type));
}

std::vector<Value> fold(
    const Graph& graph, const Value& lo, const Value& hi, const std::vector<Value>& init,
    const std::function<std::vector<Value>(const Value&, const std::vector<Value>&)>& body) {
  Builder b("fold", graph);
  if (init.empty()) b.fail<ArgumentError>("init must hold at least one value");
  std::vector<Accumulator> accumulators;
  for (const Value& start : init) accumulators.push_back({start.dtype(), start.is_weak()});

  // Each round that does not end the search widens a type or makes one strong.
  while (true) {
    const Expr var = loop_index(b, lo, hi);
    Exprs carries;
    std::vector<Value> state;
    for (const Accumulator& accumulator : accumulators) {
      carries.push_back(b.context().carry(var, accumulator.type));
      state.push_back(b.value(carries.back(), accumulator.weak));
    }
    Exprs nexts;
    std::vector<Accumulator> found = accumulators;
    {
      const Body scope(b, var);
      const std::vector<Value> returned = body(b.value(var), state);
      if (returned.size() != init.size()) {
        b.fail<ArgumentError>("the body must return ", init.size(), " values, got ",
                              returned.size());
      }
      for (size_t i = 0; i < init.size(); ++i) {
        nexts.push_back(cast(b.scalar(returned[i], "the body's result"), carries[i]->type));
        const std::array both{state[i], returned[i]};
        if (init[i].is_weak()) {
          found[i] = {detail::result_type(both), detail::all_weak(both)};
        } else if (detail::kind_of(returned[i].dtype()) > detail::kind_of(found[i].type)) {
          b.fail<DTypeError>("accumulator ", i, " is ", found[i].type, ", but the body gives it ",
                             strong_type(returned[i]));
        }
      }
    }
    if (found == accumulators) {
      for (size_t i = 0; i < found.size(); ++i) found[i] = {strong_type(state[i]), false};
    }
    if (std::exchange(accumulators, found) != found) continue;

    Exprs inits;
    for (size_t i = 0; i < init.size(); ++i) {
      inits.push_back(b.element(init[i], carries[i]->type, "init"));
    }
    std::vector<Value> results;
    for (const Expr result : ir::fold(var, carries, inits, nexts)) {
      results.push_back(b.scalar_result(result));
    }
    return results;
  }
}

Value suppress(const Graph& graph, const Value& n,
               const std::function<Value(const Value&, const Value&)>& conflict, const Value& mask,
               const std::optional<Value>& limit) {
  Builder b("suppress", graph);
  const detail::Positions kept = keep_greedily(
      b, b.sizes({n}, "n"), [&](const auto& at) { return conflict(at[0], at[1]); }, mask, limit);
  // In this form, a later gather at these positions needs no check.
  return b.map_value(size_kept(b, kept), [&](Indices at) {
    return clamp(lookup(kept.table, at), b.integer(0), kept.range - 1);
  });
}

KeptPositions batched_suppress(
    const Graph& graph, const Value& batch, const Value& n,
    const std::function<Value(const Value&, const Value&, const Value&)>& conflict,
    const Value& mask, const std::optional<Value>& limit) {
  Builder b("batched_suppress", graph);
  const detail::Positions kept = keep_greedily(
      b, b.sizes({batch, n}, "batch and n"),
      [&](const auto& at) { return conflict(at[0], at[1], at[2]); }, mask, limit);
  return {b.map_value(kept.shape(), kept), b.value(count_kept(b, kept))};
}

Value load(const Value& x, const std::vector<Value>& indices, const Value& mask,
           const Value& fill) {
  Builder b("load", x);
  return load_from(b, b.tensor(x).tensor, {}, indices, mask, fill);
}

Value load(const List& list, const Value& item, const std::vector<Value>& indices,
           const Value& mask, const Value& fill) {
  Builder b = Builder::of_list("load", list);
  const ir::Tensor* table = b.table(list);
  return load_from(b, table, {b.index(item, "item")}, indices, mask, fill);
}

}  // namespace detfuse
