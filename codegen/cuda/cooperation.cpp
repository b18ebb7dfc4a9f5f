#include "codegen/cuda/cooperation.h"

#include "codegen/translate/addresses.h"
#include "ir/core/builder.h"
#include "ir/support/error.h"

namespace detfuse::codegen {

using namespace ir;
using enum Opcode;
using scheduler::kWarp;

namespace {

constexpr int kLog2Warp = 5;

struct CooperationTranslator {
  Translation& t;

  void operator()(const scheduler::Barrier&) const {
    t.b.append(Barrier, {});
    t.scope.end_epoch();
  }

  void operator()(const scheduler::Atomic& atomic) const {
    if (!atomic.previous && !atomic.publishes) return in_turn(atomic, lanes_in(t, atomic.offset));
    const Values operands{address_of(t, atomic.tensor, {}, atomic.offset).pointer,
                          t.value(atomic.value, atomic.tensor->type)};
    if (atomic.publishes) t.b.append(Fence, {});
    const Value previous =
        t.b.append(Atomic, {atomic.tensor->type}, operands, static_cast<int64_t>(atomic.combiner));
    if (atomic.previous) t.scope.bind(atomic.previous, previous);
    t.scope.end_epoch();
  }

  /// Lanes that hold the identity would change nothing, and are left out. Their offsets may be
  /// anything.
  void in_turn(const scheduler::Atomic& atomic, int lanes) const {
    Builder& b = t.b;
    const DType type = atomic.tensor->type;
    const Expr nothing = t.context.constant(identity(atomic.combiner, type), type);
    const Value pointers =
        lane_addresses(t, address_of(t, atomic.tensor, {}, atomic.offset), lanes);
    const Value values = b.splat(t.value(atomic.value, type), lanes);
    const Value acts = b.and_masks(b.splat(t.value(ne(atomic.value, nothing)), lanes),
                                   t.scope.valid_lanes(atomic.offset));
    for (int i = 0; i < lanes; ++i) {
      b.branch(b.lane(acts, i), [&] {
        b.append(Atomic, {type}, {b.lane(pointers, i), b.lane(values, i)},
                 static_cast<int64_t>(atomic.combiner));
      });
    }
    t.scope.end_epoch();
  }

  void operator()(const scheduler::Await& await) const {
    const Values operands{address_of(t, await.tensor, {}, await.offset).pointer,
                          t.value(await.least, DType::Int64)};
    t.scope.bind(await.var, t.b.append(Await, {DType::Int64}, operands));
    if (await.acquires) t.b.append(Fence, {});
    t.scope.end_epoch();
  }

  void operator()(const scheduler::Exchange& exchange) const {
    const Values operands{t.value(exchange.value, DType::Int64),
                          t.b.integer(exchange.distance, DType::Int32)};
    t.scope.bind(exchange.var, t.b.append(Exchange, {DType::Int64}, operands));
  }

  void operator()(const scheduler::Vote& vote) const {
    const Value bits = t.b.append(Vote, {DType::Int32}, {t.value(vote.condition)});
    const auto count = [&](Value word) { return t.b.exact_call("__popc", {word}); };
    if (vote.bits) t.scope.bind(vote.bits, bits);
    if (vote.total) t.scope.bind(vote.total, count(bits));
    if (!vote.before) return;
    const Expr rank = cast(t.kernel.thread % kWarp, DType::Int32);
    t.scope.bind(vote.before, count(t.b.op(And, {bits, t.value((1 << rank) - 1)})));
  }

  void operator()(const scheduler::Claim& claim) const {
    const Values operands{address_of(t, claim.tensor, {}, claim.offset).pointer,
                          t.value(claim.bin, DType::Int32)};
    t.scope.bind(claim.var, t.b.append(Claim, {DType::Int32}, operands, claim.bits));
    t.scope.end_epoch();
  }

  void operator()(const auto&) const { internal_error("a statement has no translation"); }
};

void combine_within_warps(Translation& t, Accumulators& accumulators) {
  Builder& b = t.b;
  for (int level = 0; level < kLog2Warp; ++level) {
    const Expr is_needed = gt(t.kernel.spread.log2_threads, level);
    if (is_needed.equals(0)) return;
    const auto exchange = [&](Value cell) {
      const Value own = b.get(cell);
      const DType type = b.type_of(own).element;
      const Value word = size_of(type) < 4 ? b.convert(own, DType::Int32) : own;
      const Value distance = b.integer(1 << level, DType::Int32);
      const Value theirs = b.append(Exchange, b.type_of(word), {word, distance});
      return type == DType::Bool ? b.op(Ne, theirs, 0) : b.convert(theirs, type);
    };
    b.branch(t.value(is_needed), [&] { accumulators.merge(exchange); });
  }
}

void combine_warps(Translation& t, Accumulators& accumulators) {
  Builder& b = t.b;
  const Value warp = t.value(t.kernel.thread / kWarp, DType::Int32);
  std::map<Value, Value> shared;
  for (const Value cell : accumulators.variables()) {
    const DType type = b.type_of(cell).element;
    const DType stored = memory_type(type);
    shared[cell] = b.append(Local, {stored, 1, true}, {}, t.kernel.threads() / kWarp);
    b.store(b.offset(shared[cell], warp), b.convert(b.get(cell), stored),
            t.value(eq(t.kernel.thread % kWarp, 0)), size_of(type));
  }
  b.append(Barrier, {});
  const auto result_of = [&](Value cell, Value other_warp) {
    const DType type = b.type_of(cell).element;
    const Value result = b.load(b.offset(shared[cell], other_warp), 1, {}, size_of(type), b.here());
    return type == DType::Bool ? b.op(Ne, result, 0) : result;
  };
  const Value one = b.integer(1, DType::Int32);
  const Value warps = t.value((1 << t.kernel.spread.log2_threads) / kWarp, DType::Int32);
  const Value first = b.op(And, {warp, b.op(Sub, {b.integer(0, DType::Int32), warps})});
  for (const Value cell : accumulators.variables()) b.set(cell, result_of(cell, first));
  b.loop(
      one, warps, one,
      [&](Value next) {
        accumulators.merge([&](Value cell) { return result_of(cell, b.op(Add, {first, next})); });
      },
      kTailLoop);
}

}  // namespace

void translate_cooperative_statement(Translation& t, const scheduler::Statement& statement) {
  std::visit(CooperationTranslator{t}, statement.kind());
}

void combine_across_threads(Translation& t, Accumulators& accumulators) {
  combine_within_warps(t, accumulators);
  t.b.branch(t.value(gt(t.kernel.spread.log2_threads, kLog2Warp)),
             [&] { combine_warps(t, accumulators); });
}

}  // namespace detfuse::codegen
