#include "codegen/translate/reductions.h"

#include "codegen/translate/accumulators.h"
#include "codegen/translate/row_runs.h"
#include "codegen/translate/vector_loops.h"
#include "ir/core/builder.h"
#include "ir/core/rewrite.h"

namespace detfuse::codegen {

using namespace ir;
using enum Opcode;

namespace {

int result_lanes(const Translation& t, Expr loop) {
  int lanes = 1;
  for (const Expr var : loop->vars) lanes = std::max(lanes, t.scope.lookup(var).lanes);
  return lanes;
}

/// Runs `body` for each value of `var`, whose bounds may differ between lanes. It is passed the
/// lanes that are still running; null for all.
void iterate(Translation& t, Expr var, llvm::function_ref<void(Value)> body) {
  Builder& b = t.b;
  const DType type = t.types.loop_type(var);
  const Value lo = t.value(var[0], type);
  const Value hi = t.value(var[1], type);
  if (b.lanes_of(lo) == 1 && b.lanes_of(hi) == 1) {
    const auto loop = [&] {
      b.loop(lo, hi, b.constant_like(lo, 1), [&](Value index) {
        t.scope.bind(var, index);
        body({});
      });
    };
    const Expr guard = t.selector.loop_guard(var);
    return guard ? b.branch(t.value(guard), loop) : loop();
  }
  // Every lane takes as many steps as the longest, and sits out those past its own end.
  const Value occupied = b.and_masks(b.op(Lt, {lo, hi}), t.scope.valid_lanes(var->operands));
  const Value length = t.value(var[1] - var[0]);
  const Value steps = b.select(occupied, length, b.constant_like(length, 0));
  const Value most = reduce_lanes(b, Combiner::Max, {steps, {}}).value;
  b.loop(b.constant_like(most, 0), most, b.constant_like(most, 1), [&](Value step) {
    Binding& binding = t.scope.bind(var, b.op(Add, {lo, b.convert(step, type)}));
    binding.lanes = b.lanes_of(steps);
    binding.valid = b.op(Lt, {step, steps});
    body(binding.valid);
  });
}

Values translate_fold(Translation& t, Expr loop) {
  Builder& b = t.b;
  const FoldParts parts(loop);
  const int lanes = result_lanes(t, loop);
  Values cells;
  for (const Expr init : parts.inits)
    cells.push_back(b.variable(b.splat(t.value(init, init->type), lanes)));
  const Value valid = t.scope.valid_lanes(loop);
  iterate(t, parts.var, [&](Value running) {
    // The carries reach whatever uses them through this Var alone.
    Binding& binding = t.scope.binding(parts.var);
    binding.lanes = lanes;
    binding.valid = b.and_masks(binding.valid, valid);
    Values before;
    for (size_t i = 0; i < cells.size(); ++i)
      t.scope.remember(parts.carries[i], {before.emplace_back(b.get(cells[i]))});
    for (size_t i = 0; i < cells.size(); ++i) {
      b.set(cells[i], b.select(running, t.value(parts.nexts[i], parts.nexts[i]->type), before[i]));
    }
  });
  for (Value& cell : cells) cell = b.get(cell);
  return cells;
}

/// Takes in the terms at each of `turns`, with no loop. They are constants or bound Vars.
void add_turns(Translation& t, Expr loop, llvm::ArrayRef<Expr> turns, Accumulators& accumulators) {
  // All the loads start before a term waits for the first of them.
  Exprs reads;
  llvm::copy_if(nodes_of(loop->operands.drop_front()), std::back_inserter(reads),
                [&](Expr e) { return e.is(Op::Read) && e.uses(loop[0]); });
  for (const Expr turn : turns) {
    for (const Expr read : substitute(reads, loop[0], turn)) t.value(read);
  }
  for (const Expr turn : turns) accumulators.add_terms(t.scope.lookup(turn).valid, turn);
}

Values translate_reduce(Translation& t, Expr loop) {
  Accumulators accumulators(t, loop, result_lanes(t, loop), false);
  const Expr var = loop[0];
  if (t.selector.writes_out(loop)) {
    Exprs turns;
    for (int64_t i = var[0]->imm; i < var[1]->imm; ++i) turns.push_back(literal(var, i));
    add_turns(t, loop, turns, accumulators);
  } else {
    iterate(t, var, [&](Value running) { accumulators.add_terms(running, var); });
  }
  return accumulators.results();
}

/// Takes in the terms that the kernel's Spread gives to this thread.
void take_turns(Translation& t, Expr loop, Accumulators& accumulators) {
  Builder& b = t.b;
  const Expr var = loop[0];
  const auto [lanes, log2_threads] = t.kernel.spread;
  const DType type = var->bounded() ? t.types.loop_type(var) : DType::Int64;
  Value begin = t.value(var[0], type);
  Value step = b.integer(lanes, type);
  if (log2_threads) {
    const Value threads = t.value(1 << log2_threads, type);
    const Value rank = b.op(And, {t.value(t.kernel.thread, type), b.op(Sub, threads, 1)});
    begin = b.op(Add, {begin, b.op(Mul, {rank, step})});
    step = b.op(Mul, {threads, step});
  }
  VectorLoop vector{var, t.value(var[1], type), lanes,
                    std::min<int64_t>(t.scope.multiple_of(var[0]), lanes)};
  const std::optional<RowRuns> rows = RowRuns::of(t, loop, lanes);
  if (rows || std::min(vector.multiple, t.scope.multiple_of(var[1])) != lanes)
    vector.tail = VectorLoop::Tail::Masked;
  b.loop(begin, vector.end, step, [&](Value first) {
    if (rows) vector.condition = rows->stays_in_row(first);
    translate_iteration(t, vector, first, [&] {
      const Value valid = t.scope.binding(var).valid;
      if (rows && !valid) rows->translate_terms();
      accumulators.add_terms(valid, var);
    });
  });
}

/// The lanes and threads of the kernel's Spread take turns along the range.
Values translate_spread_reduce(Translation& t, Expr loop) {
  Accumulators accumulators(t, loop, t.kernel.spread.lanes, true);
  const Exprs& turns = t.held_turns;
  if (!turns.empty() && t.scope.is_bound(turns[0]) && turns[0]->operands == loop[0]->operands) {
    add_turns(t, loop, turns, accumulators);
  } else {
    take_turns(t, loop, accumulators);
  }
  accumulators.combine_lanes();
  if (t.kernel.spread.log2_threads) t.selector.combine_threads(t, accumulators);
  return accumulators.results();
}

}  // namespace

const Values& loop_results(Translation& t, Expr loop) {
  if (const Values* known = t.scope.recall(loop)) return *known;
  const Depth depth = t.scope.depth_of(loop);
  const bool spread = t.kernel.spread.shares() && depth <= t.scope.statement_depth();
  const auto translate_loop = loop.is(Op::Fold) ? translate_fold
                              : spread          ? translate_spread_reduce
                                                : translate_reduce;
  t.b.at(depth, [&] {
    t.scope.with_statement_depth(std::min(t.scope.statement_depth(), depth),
                                 [&] { t.scope.remember(loop, translate_loop(t, loop)); });
  });
  return *t.scope.recall(loop);
}

}  // namespace detfuse::codegen
