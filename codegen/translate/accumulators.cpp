#include "codegen/translate/accumulators.h"

#include "ir/core/rewrite.h"

namespace detfuse::codegen {

using namespace ir;
using enum Opcode;

namespace {

/// Whether an Arg reduction prefers `x` to `best`.
Value beats(Builder& b, Combiner combiner, Value x, Value best) {
  Values pair{x, best};
  if (b.type_of(x).element == DType::Bool) {
    for (Value& side : pair) side = b.convert(side, DType::Int32);
  }
  if (combiner == Combiner::ArgMin) std::swap(pair[0], pair[1]);
  const Value wins = b.logical_not(b.op(Le, pair));
  return is_float(b.type_of(x).element) ? b.and_masks(wins, b.op(Eq, {best, best})) : wins;
}

/// The Min or the Max, which is `second` where the two are equal. Only `first` is tested for NaN,
/// so a loop runs faster with its running value as the second.
Value extreme(Builder& b, Combiner combiner, Value first, Value second, int64_t flags) {
  const bool least = combiner == Combiner::Min || combiner == Combiner::ArgMin;
  return b.pseudo(least ? Min : Max, b.type_of(first).element, {first, second}, flags);
}

/// `ordered` says that `y` comes later in the range. Without an order, either zero may be the
/// extreme of -0 and 0.
Partial combine(Builder& b, Combiner combiner, Partial x, Partial y, bool ordered) {
  if (combiner == Combiner::Sum) return {b.op(Add, {x.value, y.value}), {}};
  if (!is_arg(combiner)) {
    return {ordered ? extreme(b, combiner, x.value, y.value, 0)
                    : extreme(b, combiner, y.value, x.value, kZeroSignsAgree),
            {}};
  }
  Value takes = beats(b, combiner, y.value, x.value);
  if (!ordered) {
    const Value ties = b.logical_not(beats(b, combiner, x.value, y.value));
    takes = b.op(Or, {takes, b.and_masks(ties, b.op(Lt, {y.index, x.index}))});
  }
  return {b.select(takes, y.value, x.value), b.select(takes, y.index, x.index)};
}

Partial transform(Partial partial, llvm::function_ref<Value(Value)> function) {
  const Value value = function(partial.value);
  return {value, partial.index ? function(partial.index) : Value()};
}

}  // namespace

Partial reduce_lanes(Builder& b, Combiner combiner, Partial partial) {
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

Accumulators::Accumulators(Translation& t, Expr reduce, int lanes, bool spread)
    : t_(t), var_(reduce[0]), spread_(spread), terms_(terms_of(reduce)) {
  // An Arg term finds the extreme itself on the way.
  const auto carrier = [all = terms_](Term term) {
    const Term arg{term.combiner == Combiner::Min ? Combiner::ArgMin : Combiner::ArgMax,
                   term.value};
    return term.combiner != Combiner::Sum && !is_arg(term.combiner) && llvm::is_contained(all, arg)
               ? arg
               : term;
  };
  llvm::erase_if(terms_, [&](Term term) { return carrier(term) != term; });
  for (const Term& term : terms_of(reduce)) {
    sources_.emplace_back(llvm::find(terms_, carrier(term)) - terms_.begin(),
                          is_arg(term.combiner));
  }
  for (const Term& term : terms_) {
    const DType type = term.value->type;
    const Partial start{
        t.b.constant(identity(term.combiner, type), type),
        is_arg(term.combiner) ? t.value(var_[0], t.types.loop_type(var_)) : Value()};
    cells_.push_back(transform(start, [&](Value v) { return t.b.variable(t.b.splat(v, lanes)); }));
  }
}

void Accumulators::add_terms(Value running, Expr at) {
  Builder& b = t_.b;
  for (size_t i = 0; i < terms_.size(); ++i) {
    const Combiner combiner = terms_[i].combiner;
    const auto [term, condition] = t_.selector.split_term(
        {combiner, at == var_ ? terms_[i].value : substitute(terms_[i].value, var_, at)});
    const Value counted = condition ? b.and_masks(running, t_.value(condition)) : running;
    const Partial next{t_.value(term, term->type), t_.value(at, t_.types.loop_type(var_))};
    const Partial old = get(i);
    Partial both = combine(b, combiner, old, next, is_arg(combiner) || !spread_);
    if (is_arg(combiner) && t_.selector.has_slow_comparisons())
      both.value = extreme(b, combiner, next.value, old.value, 0);
    const Value value = b.select(counted, both.value, old.value);
    set(i, {value, old.index ? b.select(running, both.index, old.index) : Value()});
  }
}

void Accumulators::combine_lanes() {
  for (size_t i = 0; i < terms_.size(); ++i) {
    cells_[i] = transform(reduce_lanes(t_.b, terms_[i].combiner, get(i)),
                          [&](Value v) { return t_.b.variable(v); });
  }
}

void Accumulators::merge(llvm::function_ref<Value(Value)> theirs) {
  for (size_t i = 0; i < terms_.size(); ++i) {
    const Partial other = transform(cells_[i], theirs);
    set(i, combine(t_.b, terms_[i].combiner, get(i), other, false));
  }
}

Values Accumulators::variables() const {
  Values all;
  for (const Partial& cell : cells_) {
    all.push_back(cell.value);
    if (cell.index) all.push_back(cell.index);
  }
  return all;
}

Values Accumulators::results() {
  Values values;
  for (const auto& [i, wants_index] : sources_) {
    values.push_back(t_.b.get(wants_index ? cells_[i].index : cells_[i].value));
  }
  return values;
}

Partial Accumulators::get(size_t i) {
  return transform(cells_[i], [&](Value cell) { return t_.b.get(cell); });
}

void Accumulators::set(size_t i, Partial partial) {
  t_.b.set(cells_[i].value, partial.value);
  if (partial.index) t_.b.set(cells_[i].index, partial.index);
}

}  // namespace detfuse::codegen
