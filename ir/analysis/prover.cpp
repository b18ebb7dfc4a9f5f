#include "ir/analysis/prover.h"

#include <cmath>

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"

namespace detfuse::ir {
namespace {

constexpr int kEffort = 400;
/// Below this, sums of coefficients cannot wrap. Products can: see `can_multiply`.
constexpr int64_t kMaxCoefficient = int64_t{1} << 40;

__extension__ using Wide = __int128;
constexpr Wide kFar = Wide{1} << 63;

/// The least value that the atoms' ranges allow. Products stop growing at `kFar`, which then
/// stands for no bound.
Wide lower_bound(const Polynomial& p) {
  Wide sum = 0;
  for (const Polynomial::Monomial& term : p.terms()) {
    Wide least = term.coefficient;
    Wide most = term.coefficient;
    for (const Expr atom : term.atoms) {
      const auto [a, b] = atom->range;
      const auto ends = std::minmax({least * a, least * b, most * a, most * b});
      least = std::clamp(ends.first, -kFar, kFar);
      most = std::clamp(ends.second, -kFar, kFar);
    }
    if (least == -kFar) return -kFar;
    sum += least;
  }
  return sum;
}

bool tame(const Polynomial& p) {
  return llvm::all_of(p.terms(), [](const Polynomial::Monomial& term) {
    return term.coefficient > -kMaxCoefficient && term.coefficient < kMaxCoefficient;
  });
}

/// Whether no coefficient of a * b wraps, even once a tame polynomial is added.
bool can_multiply(const Polynomial& a, const Polynomial& b) {
  const auto weight = [](const Polynomial& p) {
    Wide sum = 0;
    for (const Polynomial::Monomial& term : p.terms()) sum += std::abs(term.coefficient);
    return sum;
  };
  return tame(a) && tame(b) && weight(a) * weight(b) < kFar / 4;
}

bool compares_integers(Expr e) {
  return (e.is(Op::Lt) || e.is(Op::Le) || e.is(Op::Eq) || e.is(Op::Ne)) && is_integer(e[0]->type);
}

/// The real that `e` makes an integer of, if it does; else null.
Expr real_behind(Expr e) {
  if (e.is(Op::Cast) && e[0].is(Op::Cast) && is_integer(e[0]->type)) e = e[0];
  return e.is(Op::Cast) && is_float(e[0]->type) ? e[0] : Expr();
}

bool rounds(Expr e) {
  return e.is(Op::Floor) || e.is(Op::Ceil) || e.is(Op::Round) || e.is(Op::Trunc);
}

}  // namespace

struct Prover::Index {
  /// An atom's list takes facts that are mainly about later atoms only up to this length.
  static constexpr size_t kMaxIncidental = 24;

  void add(const Polynomial& fact) {
    const Exprs atoms = fact.atoms();
    for (const Expr atom : atoms) {
      std::vector<Polynomial>& known = facts[atom];
      if (atom != atoms.back() && known.size() >= kMaxIncidental) continue;
      // Of facts that differ by a constant, one implies the others.
      const auto alike = llvm::find_if(
          known, [&](const Polynomial& other) { return (fact - other).as_constant().has_value(); });
      if (alike == known.end()) {
        known.push_back(fact);
      } else if (fact.constant_term() < alike->constant_term()) {
        *alike = fact;
      }
    }
  }

  /// By each of their atoms.
  llvm::DenseMap<Expr, std::vector<Polynomial>> facts;
  llvm::DenseSet<Expr> truths;
};

/// One attempt, with a budget. To show p >= 0 it takes p's outermost atom, and tries in its place
/// each bound that is known on the side that matters.
class Prover::Search {
 public:
  explicit Search(Prover known) : known_(std::move(known)) {}

  Prover take() { return std::move(known_); }

  void assume(Expr condition) {
    for (const Expr part : conjuncts(condition)) {
      known_.truths_.push_back(part);
      if (part.is(Op::Not) && part[0].is(Op::Or)) assume(~part[0][0] & ~part[0][1]);
      if (!compares_integers(part)) continue;
      if (part.is(Op::Lt) || part.is(Op::Le)) assume_of_operands(part);
      const Polynomial gap = difference(part);
      if (!tame(gap)) continue;
      if (part.is(Op::Lt)) known_.facts_.push_back(gap - Polynomial(1));
      if (part.is(Op::Le) || part.is(Op::Eq)) known_.facts_.push_back(gap);
      if (part.is(Op::Eq)) known_.facts_.push_back(Polynomial() - gap);
      if (part.is(Op::Ne)) {
        for (const Polynomial& side : {gap, Polynomial() - gap}) {
          if (lower_bound(side) >= 0) known_.facts_.push_back(side - Polynomial(1));
        }
      }
    }
  }

  bool proves(Expr condition) {
    if (condition.is(Op::Const)) return condition.equals(1);
    if (is_known(condition)) return true;
    if (effort_-- <= 0) return false;
    if (condition.is(Op::And)) return proves(condition[0]) && proves(condition[1]);
    if (condition.is(Op::Or)) return proves(condition[0]) || proves(condition[1]);
    if (!compares_integers(condition)) return false;
    const Polynomial gap = difference(condition);
    const Polynomial one(1);
    if (condition.is(Op::Lt)) return nonnegative(gap - one);
    if (condition.is(Op::Le)) return nonnegative(gap);
    if (condition.is(Op::Eq)) return nonnegative(gap) && nonnegative(Polynomial() - gap);
    return nonnegative(gap - one) || nonnegative(Polynomial() - gap - one);
  }

 private:
  bool is_known(Expr condition) const {
    return llvm::is_contained(known_.truths_, condition) ||
           (known_.index_ && known_.index_->truths.contains(condition));
  }

  llvm::ArrayRef<Polynomial> indexed_facts(Expr atom) const {
    if (!known_.index_) return {};
    const auto found = known_.index_->facts.find(atom);
    if (found == known_.index_->facts.end()) return {};
    return found->second;
  }

  /// What is below a Min is below both its operands. What is below a Max, but not below its first
  /// operand, is below its second.
  void assume_of_operands(Expr ordering) {
    const Expr limit = ordering[1];
    const auto below = [&](size_t i) { return binary(ordering->op, ordering[0], limit[i]); };
    if (limit.is(Op::Min)) assume(below(0) & below(1));
    if (limit.is(Op::Max) && below(0).equals(0)) assume(below(1));
  }

  /// The right side of a comparison less its left.
  Polynomial difference(Expr comparison) { return expand(comparison[1]) - expand(comparison[0]); }

  Polynomial expand(Expr e) {
    return Polynomial::of(cast(e, DType::Int64), [this](Expr node) { return open(node); });
  }

  Expr open(Expr e) {
    if (e.is(Op::Add) || e.is(Op::Sub) || e.is(Op::Mul) || e.is(Op::Neg)) {
      const bool tame_factor =
          !e.is(Op::Mul) || !e[1].is(Op::Const) || e[1]->range.within({INT32_MIN, INT32_MAX});
      const bool exact = e->bounded() || arithmetic_range(*e.get()) || steps_from_clamp(e);
      return tame_factor && exact ? e : Expr();
    }
    if (e.is(Op::Load)) return value_of(e);
    if (!e.is(Op::Cast) || !is_integer(e[0]->type)) return {};
    // A narrower integer: widen its operands instead, where that changes nothing.
    const Expr inner = e[0];
    const auto wide = [](Expr operand) { return cast(operand, DType::Int64); };
    if (inner.is(Op::Min) || inner.is(Op::Max) || inner.is(Op::Mod)) {
      return binary(inner->op, wide(inner[0]), wide(inner[1]));
    }
    if (inner.is(Op::Select)) return select(inner[0], wide(inner[1]), wide(inner[2]));
    const Expr value = inner.is(Op::Load) ? value_of(inner) : Expr();
    return value ? wide(value) : Expr();
  }

  /// Whether `e` adds a small number to the whole part of a clamped real, which cannot wrap.
  bool steps_from_clamp(Expr e) {
    if (!e.is(Op::Add) || e->type != DType::Int64 || !e[1]->range.within({INT32_MIN, INT32_MAX}))
      return false;
    const Expr real = real_behind(e[0]);
    return real && never_negative(real) && ceiling_of(real);
  }

  /// The body of a Map at a Load's indices, if the load is sure to read it.
  Expr value_of(Expr load) {
    const Tensor& tensor = *load->tensor;
    const Access access(load);
    constexpr int kShallow = 128;
    if (tensor.kind != Tensor::Kind::Map || tensor.body->depth + load->depth > kShallow ||
        effort_-- <= 0 || !proves(access.mask)) {
      return {};
    }
    for (size_t axis = 0; axis < tensor.rank(); ++axis) {
      if (!proves(in_range(access.indices[axis], tensor.shape[axis]))) return {};
    }
    return substitute(tensor.body, tensor.axes, access.indices);
  }

  bool nonnegative(const Polynomial& p) {
    if (effort_-- <= 0 || !tame(p)) return false;
    if (lower_bound(p) >= 0) return true;
    const auto implies = [&](const Polynomial& fact) { return lower_bound(p - fact) >= 0; };
    if (llvm::any_of(known_.facts_, implies)) return true;
    const Exprs atoms = p.atoms();
    for (const Expr atom : atoms) {
      if (llvm::any_of(indexed_facts(atom), implies)) return true;
    }
    return !atoms.empty() && eliminate(p, atoms.back());
  }

  bool positive(const Polynomial& p) { return nonnegative(p - Polynomial(1)); }

  /// Whether factor * atom + rest >= 0.
  bool eliminate(const Polynomial& p, Expr atom) {
    const auto parts = p.split(atom);
    const Polynomial& factor = parts.first;
    const Polynomial& rest = parts.second;
    const auto holds_at = [&](const Polynomial& value) {
      return can_multiply(factor, value) && nonnegative(factor * value + rest);
    };
    const auto holds_for = [&](Expr value) { return holds_at(expand(value)); };

    if (atom.is(Op::Select) && holds_when(atom[0], [&] { return holds_for(atom[1]); }) &&
        holds_when(~atom[0], [&] { return holds_for(atom[2]); })) {
      return true;
    }
    const bool rising = nonnegative(factor);
    if (!rising && !nonnegative(Polynomial() - factor)) return false;
    if (atom.is(Op::Min) || atom.is(Op::Max)) {
      const bool either = rising == atom.is(Op::Max);
      if (either ? holds_for(atom[0]) || holds_for(atom[1])
                 : holds_for(atom[0]) && holds_for(atom[1])) {
        return true;
      }
    }
    if (atom.is(Op::Div) && quotient_holds(factor, rest, atom)) return true;
    return llvm::any_of(bounds(atom, rising), holds_at);
  }

  template <class Goal>
  bool holds_when(Expr condition, Goal goal) {
    if (is_known(~condition)) return true;
    const size_t facts = known_.facts_.size();
    const size_t truths = known_.truths_.size();
    assume(condition);
    const bool held = goal();
    known_.facts_.resize(facts);
    known_.truths_.resize(truths);
    return held;
  }

  /// rest + a / d >= 0 if rest * d + a >= 0, and rest - a / d >= 0 if (rest + 1) * d > a.
  bool quotient_holds(const Polynomial& factor, const Polynomial& rest, Expr quotient) {
    const int64_t scale = factor.as_constant().value_or(0);
    const Polynomial a = expand(quotient[0]);
    const Polynomial d = expand(quotient[1]);
    // d * (a / d) is at most a, also where d is 0.
    if (const auto times = scale == 0 ? factor.divide(d) : std::nullopt; times == Polynomial(-1))
      return nonnegative(a) && nonnegative(d) && nonnegative(rest - a);
    if (scale == 0 || !can_multiply(rest, d) || !can_multiply(factor, a) ||
        !can_multiply(factor, d) || !positive(d)) {
      return false;
    }
    if (scale == 1) return nonnegative(rest * d + a);
    if (scale == -1) return positive((rest + Polynomial(1)) * d - a);
    // d * (a / d) is between a - d + 1 and a.
    return nonnegative(rest * d + factor * (scale > 0 ? a - d + Polynomial(1) : a));
  }

  /// Values that `atom` is no less than if `lower`, else no greater than.
  std::vector<Polynomial> bounds(Expr atom, bool lower) {
    const Polynomial one(1);
    std::vector<Polynomial> found;
    const auto consider = [&](const Polynomial& fact) {
      if (const Exprs atoms = fact.atoms(); atoms.empty() || atoms.back() != atom) return;
      const auto [factor, rest] = fact.split(atom);
      if (factor.as_constant() == (lower ? 1 : -1))
        found.push_back(lower ? Polynomial() - rest : rest);
    };
    llvm::for_each(indexed_facts(atom), consider);
    llvm::for_each(known_.facts_, consider);
    if (atom.is(Op::Var)) {
      // A loop up to max(lo, n) has no index unless it ends at n.
      const Expr hi = atom[1].is(Op::Max) && atom[1][0] == atom[0] ? atom[1][1] : atom[1];
      found.push_back(lower ? expand(atom[0]) : expand(hi) - one);
    }
    if (atom.is(Op::Item)) found.push_back(expand(atom[lower ? 1 : 2]));
    if (atom.is(Op::Mod) && positive(expand(atom[1]))) {
      found.push_back(lower ? Polynomial() : expand(atom[1]) - one);
    }
    if (atom.is(Op::Abs) && atom[0]->bounded()) found.push_back(expand(max(atom[0], -atom[0])));
    if (is_arg_result(*atom.get())) {
      const Expr var = atom[0][0];
      found.push_back(expand(lower ? var[0] : max(var[0], var[1] - 1)));
    }
    // NaN becomes 0, so no bound may leave that out.
    if (const Expr real = real_behind(atom)) {
      if (lower && never_negative(real)) found.emplace_back(0);
      if (const Expr most = lower ? Expr() : ceiling_of(real))
        found.push_back(expand(max(0, most)));
    }
    found.emplace_back(lower ? atom->range.min : atom->range.max);
    return found;
  }

  /// Whether a real is sure to be NaN or at least 0.
  bool never_negative(Expr real) {
    if (effort_-- <= 0) return false;
    if (real.is(Op::Const)) return Number{real->imm}.real() >= 0;
    if (real.is(Op::Max)) return never_negative(real[0]) || never_negative(real[1]);
    if (real.is(Op::Min)) return never_negative(real[0]) && never_negative(real[1]);
    if (rounds(real)) return never_negative(real[0]);
    return real.is(Op::Cast) && is_integer(real[0]->type) && nonnegative(expand(real[0]));
  }

  /// An int64 that a real is no greater than, unless the real is NaN or at most 0; or null.
  /// It is at most kExactInFloat32.
  Expr ceiling_of(Expr real) {
    if (effort_-- <= 0) return {};
    if (real.is(Op::Const)) {
      const double most = std::ceil(Number{real->imm}.real());
      if (!(most <= kExactInFloat32)) return {};
      return real->context->integer(static_cast<int64_t>(std::max(most, 0.0)));
    }
    if (real.is(Op::Min) || real.is(Op::Max)) {
      const Expr a = ceiling_of(real[0]);
      const Expr b = ceiling_of(real[1]);
      if (a && b) return binary(real->op, a, b);
      return real.is(Op::Max) ? Expr() : a ? a : b;
    }
    if (rounds(real)) return ceiling_of(real[0]);
    if (!real.is(Op::Cast) || !is_integer(real[0]->type) || size_of(real->type) < 4) return {};
    // A larger integer may round up on its way to float32.
    const Expr whole = cast(real[0], DType::Int64);
    return nonnegative(Polynomial(kExactInFloat32) - expand(whole)) ? whole : Expr();
  }

  Prover known_;
  int effort_ = kEffort;
};

Prover::Prover(llvm::ArrayRef<Expr> conditions) {
  auto index = std::make_shared<Index>();
  for (const Expr condition : conditions) {
    if (index->truths.contains(condition)) continue;
    Prover alone;
    alone.assume(condition);
    index->truths.insert(alone.truths_.begin(), alone.truths_.end());
    for (const Polynomial& fact : alone.facts_) index->add(fact);
  }
  index_ = std::move(index);
}

void Prover::assume(Expr condition) {
  Search search(std::move(*this));
  search.assume(condition);
  *this = search.take();
}

void Prover::assume_runs(Expr var) {
  const Expr lo = var[0];
  Expr hi = var[1];
  while (hi.is(Op::Select) && (hi[2] == lo || hi[2]->range.max <= lo->range.min)) {
    assume(hi[0]);
    hi = hi[1];
  }
  assume(lt(lo, hi));
  // Sizes whose product is positive are positive.
  Exprs factors;
  if (lo->range.min >= 0 && hi->uniform) factors.push_back(hi);
  while (!factors.empty()) {
    const Expr factor = factors.pop_back_val();
    if (factor.is(Op::Mul) && proves(ge(factor[0], 0) & ge(factor[1], 0))) {
      assume(gt(factor[0], 0) & gt(factor[1], 0));
      llvm::append_range(factors, factor->operands);
    }
  }
}

bool Prover::proves(Expr condition) const {
  return condition.is(Op::Const) ? condition.equals(1) : Search(*this).proves(condition);
}

}  // namespace detfuse::ir
