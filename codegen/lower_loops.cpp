#include "codegen/arithmetic.h"
#include "codegen/lowering.h"
#include "ir/core/builder.h"

namespace detfuse::codegen {

using namespace ir;
using enum Opcode;
using scheduler::kWarp;

namespace {

/// A reduction so far. `index` is set for the Arg kinds only.
struct Partial {
  Value value;
  Value index;
};

/// Whether an Arg reduction prefers `x` to `best`.
Value beats(Builder& b, Combiner combiner, Value x, Value best) {
  Values pair{x, best};
  if (b.type_of(x).element == DType::Bool) {
    for (Value& side : pair) side = b.convert(side, DType::Int32);
  }
  if (combiner == Combiner::ArgMin) std::swap(pair[0], pair[1]);
  const Value wins = logical_not(b, b.op(Le, pair));
  return is_float(b.type_of(x).element) ? b.both(wins, b.op(Eq, {best, best})) : wins;
}

/// `ordered` says that the index of `y` is the later one.
Partial combine(Builder& b, Combiner combiner, Partial x, Partial y, bool ordered) {
  if (combiner == Combiner::Sum) return {b.op(Add, {x.value, y.value}), {}};
  if (!is_arg(combiner)) return {extreme(b, combiner == Combiner::Min, x.value, y.value), {}};
  Value takes = beats(b, combiner, y.value, x.value);
  if (!ordered) {
    const Value ties = logical_not(b, beats(b, combiner, x.value, y.value));
    takes = b.op(Or, {takes, b.both(ties, b.op(Lt, {y.index, x.index}))});
  }
  return {b.select(takes, y.value, x.value), b.select(takes, y.index, x.index)};
}

Partial transform(Partial partial, llvm::function_ref<Value(Value)> function) {
  const Value value = function(partial.value);
  return {value, partial.index ? function(partial.index) : Value()};
}

/// Combines all lanes, by a fixed tree.
Partial across_lanes(Builder& b, Combiner combiner, Partial partial) {
  for (int half = b.lanes_of(partial.value) / 2; half > 0; half /= 2) {
    const auto part = [&](int first) {
      return transform(
          partial, [&](Value v) { return b.shuffle({v}, half, [&](int i) { return first + i; }); });
    };
    const Partial low = part(0);
    partial = combine(b, combiner, low, part(half), false);
  }
  return partial;
}

}  // namespace

/// The variables that hold the terms of one Reduce.
class Lowering::Accumulators {
 public:
  Accumulators(Lowering& lowering, Expr loop, int lanes)
      : lowering_(lowering), b_(lowering.b_), var_(loop[0]), terms_(terms_of(loop)) {
    // An Arg term finds the extreme itself on the way.
    const auto carrier = [all = terms_](Term term) {
      const Term arg{term.combiner == Combiner::Min ? Combiner::ArgMin : Combiner::ArgMax,
                     term.value};
      return term.combiner != Combiner::Sum && !is_arg(term.combiner) &&
                     llvm::is_contained(all, arg)
                 ? arg
                 : term;
    };
    llvm::erase_if(terms_, [&](Term term) { return carrier(term) != term; });
    for (const Term& term : terms_of(loop)) {
      sources_.emplace_back(llvm::find(terms_, carrier(term)) - terms_.begin(),
                            is_arg(term.combiner));
    }
    for (const Term& term : terms_) {
      const DType type = term.value->type;
      const Partial start{
          b_.constant(identity(term.combiner, type), type),
          is_arg(term.combiner) ? lowering.value(var_[0], lowering.index_type(var_)) : Value()};
      cells_.push_back(transform(start, [&](Value v) { return b_.variable(b_.splat(v, lanes)); }));
    }
  }

  /// Takes in the terms at the Var's current value, in the `running` lanes.
  void add_terms(Value running) {
    for (size_t i = 0; i < terms_.size(); ++i) {
      Expr term = terms_[i].value;
      Value counted = running;
      // A GPU can skip an addition at no cost. A sum is never -0, so adding 0 would change nothing.
      if (lowering_.target_.is_cuda() && terms_[i].combiner == Combiner::Sum &&
          term.is(Op::Select) && term[2].is(Op::Const) && term[2]->imm == 0) {
        counted = b_.both(running, lowering_.value(term[0]));
        term = term[1];
      }
      const Partial next{lowering_.value(term, term->type),
                         lowering_.value(var_, lowering_.index_type(var_))};
      const Partial old = get(i);
      const Partial both = combine(b_, terms_[i].combiner, old, next, true);
      const Value value = b_.select(counted, both.value, old.value);
      set(i, {value, old.index ? b_.select(running, both.index, old.index) : Value()});
    }
  }

  /// Leaves one lane.
  void combine_lanes() {
    for (size_t i = 0; i < terms_.size(); ++i) {
      cells_[i] = transform(across_lanes(b_, terms_[i].combiner, get(i)),
                            [&](Value v) { return b_.variable(v); });
    }
  }

  /// Takes in another thread's results. `theirs` maps each variable to that thread's value of it.
  void merge(llvm::function_ref<Value(Value)> theirs) {
    for (size_t i = 0; i < terms_.size(); ++i) {
      const Partial other = transform(cells_[i], theirs);
      set(i, combine(b_, terms_[i].combiner, get(i), other, false));
    }
  }

  Values variables() const {
    Values all;
    for (const Partial& cell : cells_) {
      all.push_back(cell.value);
      if (cell.index) all.push_back(cell.index);
    }
    return all;
  }

  Values results() {
    Values values;
    for (const auto& [i, wants_index] : sources_) {
      values.push_back(b_.get(wants_index ? cells_[i].index : cells_[i].value));
    }
    return values;
  }

 private:
  Partial get(size_t i) {
    return transform(cells_[i], [&](Value cell) { return b_.get(cell); });
  }
  void set(size_t i, Partial partial) {
    b_.set(cells_[i].value, partial.value);
    if (partial.index) b_.set(cells_[i].index, partial.index);
  }

  Lowering& lowering_;
  Builder& b_;
  Expr var_;
  llvm::SmallVector<Term, 2> terms_;
  llvm::SmallVector<Partial, 2> cells_;
  /// For each result, its cell and whether it is the index.
  llvm::SmallVector<std::pair<size_t, bool>, 2> sources_;
};

int Lowering::lanes_of(Expr loop) const {
  int lanes = 1;
  for (const Expr var : loop->vars) lanes = std::max(lanes, bindings_.lookup(var).lanes);
  return lanes;
}

DType Lowering::index_type(Expr var) const {
  return is_narrow(var[0]) && is_narrow(var[1]) && is_narrow(var) ? DType::Int32 : DType::Int64;
}

const Values& Lowering::results(Expr loop) {
  if (find_known(loop) == nullptr) {
    const Depth depth = depth_of(loop);
    const bool spread = kernel_.spread.shares() && loop.is(Op::Reduce) && depth <= statement_depth_;
    b_.at(depth, [&] {
      const Depth outer = std::exchange(statement_depth_, std::min(statement_depth_, depth));
      remember(loop, loop.is(Op::Fold) ? fold(loop) : spread ? reduce_spread(loop) : reduce(loop));
      statement_depth_ = outer;
    });
  }
  return *find_known(loop);
}

void Lowering::iterate(Expr var, llvm::function_ref<void(Value)> body) {
  const DType type = index_type(var);
  const Value lo = value(var[0], type);
  const Value hi = value(var[1], type);
  if (b_.lanes_of(lo) == 1 && b_.lanes_of(hi) == 1) {
    const auto loop = [&] {
      b_.loop(lo, hi, b_.like(lo, 1), [&](Value index) {
        bind(var, index);
        body({});
      });
    };
    // Of a loop that a condition empties, what is hoisted should sink into a branch on that.
    const bool conditional = target_.is_cuda() && var[1].is(Op::Select) && var[1][2] == var[0];
    return conditional ? b_.branch(value(var[1][0]), loop) : loop();
  }
  // Every lane takes as many steps as the longest, and sits out those past its own end.
  const Value occupied = b_.both(b_.op(Lt, {lo, hi}), valid_lanes(var->operands));
  const Value length = value(var[1] - var[0]);
  const Value steps = b_.select(occupied, length, b_.like(length, 0));
  const Value most = across_lanes(b_, Combiner::Max, {steps, {}}).value;
  b_.loop(b_.like(most, 0), most, b_.like(most, 1), [&](Value step) {
    bind(var, b_.op(Add, {lo, b_.convert(step, type)}));
    Binding& binding = bindings_[var];
    binding.lanes = b_.lanes_of(steps);
    binding.valid = b_.op(Lt, {step, steps});
    body(binding.valid);
  });
}

Values Lowering::fold(Expr loop) {
  const FoldParts parts(loop);
  const int lanes = lanes_of(loop);
  Values cells;
  for (const Expr init : parts.inits)
    cells.push_back(b_.variable(b_.splat(value(init, init->type), lanes)));
  const Value valid = valid_lanes(loop);
  iterate(parts.var, [&](Value running) {
    // The carries reach whatever uses them through this Var alone.
    Binding& binding = bindings_[parts.var];
    binding.lanes = lanes;
    binding.valid = b_.both(binding.valid, valid);
    Values before;
    for (size_t i = 0; i < cells.size(); ++i)
      remember(parts.carries[i], {before.emplace_back(b_.get(cells[i]))});
    for (size_t i = 0; i < cells.size(); ++i) {
      b_.set(cells[i], b_.select(running, value(parts.nexts[i], parts.nexts[i]->type), before[i]));
    }
  });
  for (Value& cell : cells) cell = b_.get(cell);
  return cells;
}

Values Lowering::reduce(Expr loop) {
  Accumulators accumulators(*this, loop, lanes_of(loop));
  iterate(loop[0], [&](Value running) { accumulators.add_terms(running); });
  return accumulators.results();
}

Values Lowering::reduce_spread(Expr loop) {
  const Expr var = loop[0];
  const auto [lanes, log2_threads] = kernel_.spread;
  Accumulators accumulators(*this, loop, lanes);
  const DType type = var->bounded() ? index_type(var) : DType::Int64;
  Value begin = value(var[0], type);
  Value step = b_.integer(lanes, type);
  if (log2_threads) {
    const Value threads = value(1 << log2_threads, type);
    const Value rank = b_.op(And, {value(kernel_.thread, type), b_.op(Sub, threads, 1)});
    begin = b_.op(Add, {begin, b_.op(Mul, {rank, step})});
    step = b_.op(Mul, {threads, step});
  }
  const Value end = value(var[1], type);
  const int64_t multiple = std::min<int64_t>(multiple_of(var[0]), lanes);
  const bool ragged = std::min(multiple, multiple_of(var[1])) != lanes;
  b_.loop(begin, end, step, [&, count = lanes](Value first) {
    for_lanes(var, first, end, {count}, multiple, ragged,
              [&] { accumulators.add_terms(bindings_[var].valid); });
  });
  accumulators.combine_lanes();
  if (log2_threads) combine_threads(accumulators);
  return accumulators.results();
}

void Lowering::combine_threads(Accumulators& accumulators) {
  const Expr log2_threads = kernel_.spread.log2_threads;
  const Value zero = b_.integer(0, DType::Int32);
  const Value one = b_.integer(1, DType::Int32);
  b_.loop(zero, value(min(log2_threads, 5), DType::Int32), one, [&](Value level) {
    accumulators.merge([&](Value cell) {
      const Value own = b_.get(cell);
      const DType type = b_.type_of(own).element;
      const Value word = size_of(type) < 4 ? b_.convert(own, DType::Int32) : own;
      const Value theirs = b_.effect(Exchange, b_.type_of(word), {word, b_.op(Shl, {one, level})});
      return type == DType::Bool ? b_.op(Ne, theirs, 0) : b_.convert(theirs, type);
    });
  });

  b_.branch(value(gt(log2_threads, 5)), [&] {
    const Value warp = value(kernel_.thread / kWarp, DType::Int32);
    std::map<Value, Value> shared;
    for (const Value cell : accumulators.variables()) {
      const DType type = b_.type_of(cell).element;
      const DType stored = memory_type(type);
      shared[cell] = b_.effect(Local, {stored, 1, true}, {}, kernel_.threads() / kWarp);
      write(b_.offset(shared[cell], warp), b_.convert(b_.get(cell), stored),
            value(eq(kernel_.thread % kWarp, 0)), size_of(type));
    }
    b_.effect(Barrier, {});
    const auto result_of = [&](Value cell, Value other_warp) {
      const DType stored = b_.type_of(shared[cell]).element;
      const Value result =
          b_.effect(Load, {stored}, {b_.offset(shared[cell], other_warp)}, size_of(stored));
      return b_.type_of(cell).element == DType::Bool ? b_.op(Ne, result, 0) : result;
    };
    const Value warps = value((1 << log2_threads) / kWarp, DType::Int32);
    const Value first = b_.op(And, {warp, b_.op(Sub, {zero, warps})});
    for (const Value cell : accumulators.variables()) b_.set(cell, result_of(cell, first));
    b_.loop(one, warps, one, [&](Value next) {
      accumulators.merge([&](Value cell) { return result_of(cell, b_.op(Add, {first, next})); });
    });
  });
}

}  // namespace detfuse::codegen
