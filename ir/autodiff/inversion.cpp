#include "ir/autodiff/inversion.h"

#include "ir/analysis/polynomial.h"
#include "ir/analysis/window.h"
#include "ir/core/builder.h"
#include "ir/core/rewrite.h"

namespace detfuse::ir {
namespace {

/// Up to this many steps cost less to try than to solve for.
constexpr double kMaxTried = 8;
/// Up to this many are faster with the same bounds in every lane.
constexpr double kMaxUnlimited = 64;

/// The most values that `var` may take.
double most_trips(Expr var) { return static_cast<double>((var[1] - var[0])->range.max); }

bool has_one_value(Expr var) { return var[0].equals(0) && var[1].equals(1); }

/// An index, which may use unknowns, and what it must equal, which does not.
struct Equation {
  Expr index;
  Expr element;
};

/// An index as the sum of `rest`, and of each unknown times a factor that uses none.
struct Affine {
  llvm::SmallVector<std::pair<Expr, Polynomial>, 2> terms;
  Polynomial rest;
};

}  // namespace

/// The equations of one Load. Solving one takes an unknown away, or narrows its range.
class Inverter::System {
 public:
  System(Inverter& inverter, llvm::ArrayRef<Expr> axes, llvm::ArrayRef<Expr> loops,
         llvm::ArrayRef<Expr> indices, Adjoint adjoint)
      : inverter_(inverter),
        context_(*adjoint.value->context),
        axes_(axes),
        unknowns_(axes.begin(), axes.end()) {
    llvm::append_range(unknowns_, loops);
    // Wherever the adjoint counts, each index is its element, which is the simpler of the two.
    Rewriter simpler(context_);
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      // An axis that a reduction has kept needs no test, which would hide that loops span rows.
      const Expr element = inverter.elements_[axis];
      equations_.push_back({indices[axis], has_one_value(element) ? element[0] : element});
      if (!indices[axis].is(Op::Var) && !indices[axis]->uniform)
        simpler.replace(indices[axis], inverter.elements_[axis]);
    }
    for (const Expr var : unknowns_) simpler.replace(var, var);
    adjoint_ = {simpler(adjoint.mask), simpler(adjoint.value)};
  }

  Expr solve() {
    for (size_t i = unknowns_.size(); i-- > 0;) {
      if (has_one_value(unknowns_[i])) eliminate(unknowns_[i], unknowns_[i][0]);
    }
    while (join_quotients()) {
    }
    while (!equations_.empty()) {
      if (!step(&System::solve_affine) && !step(&System::try_each) && !step(&System::narrow))
        return {};
    }
    merge_axes();
    put_last_range_first();
    return summed(unknowns_, adjoint_);
  }

 private:
  /// Applies `rule` to the first equation that it accepts, and says whether there was one. A rule
  /// gets the equation taken out of the list.
  bool step(bool (System::*rule)(Equation)) {
    for (size_t i = 0; i < equations_.size(); ++i) {
      const Equation equation = equations_[i];
      equations_.erase(equations_.begin() + i);
      if ((this->*rule)(equation)) return true;
      equations_.insert(equations_.begin() + i, equation);
    }
    return false;
  }

  Exprs unknowns_in(Expr e) const { return used_by(e, unknowns_); }
  bool is_known(Expr e) const { return unknowns_in(e).empty(); }

  /// Whether no other unknown bounds `var`.
  bool is_free(Expr var) const { return unknowns_in(var).size() == 1; }

  void require(Expr condition) { adjoint_.mask = adjoint_.mask & condition; }

  void replace(llvm::ArrayRef<Expr> vars, llvm::ArrayRef<Expr> values) {
    Exprs all{adjoint_.mask, adjoint_.value};
    for (const Equation& equation : equations_) all.push_back(equation.index);
    llvm::append_range(all, unknowns_);
    all = substitute(all, vars, values);
    adjoint_ = {all[0], all[1]};
    for (size_t i = 0; i < equations_.size(); ++i) equations_[i].index = all[2 + i];
    unknowns_.assign(all.end() - unknowns_.size(), all.end());
  }

  void eliminate(Expr var, Expr value) {
    const Expr within = ge(value, var[0]) & lt(value, var[1]);
    unknowns_.erase(llvm::find(unknowns_, var));
    // Out of its range, it could make a loop run for any time.
    const bool loops = adjoint_.mask->has_loop || adjoint_.value->has_loop ||
                       llvm::any_of(unknowns_, [var](Expr other) { return other.uses(var); });
    const bool plain = value.is(Op::Var) && value->operands == var->operands;
    require(within);
    replace(var, loops && !plain ? max(var[0], min(value, var[1] - 1)) : value);
  }

  /// e / n = p and e % n = q say that e = p * n + q.
  bool join_quotients() {
    for (Equation& quotient : equations_) {
      for (Equation& rest : equations_) {
        if (!quotient.index.is(Op::Div) || !rest.index.is(Op::Mod) ||
            quotient.index->operands != rest.index->operands || !rest.index[1]->uniform) {
          continue;
        }
        const Expr divisor = rest.index[1];
        if (!rest.element.is(Op::Var) || rest.element[1] != divisor) continue;
        quotient = {rest.index[0], quotient.element * divisor + rest.element};
        equations_.erase(&rest);
        return true;
      }
    }
    return false;
  }

  /// Sums of sizes stay whole, so that they divide the factors that they are part of.
  Polynomial polynomial(Expr e) const {
    return Polynomial::of(
        e, [this](Expr part) { return part.is(Op::Mul) || !is_known(part) ? part : Expr(); });
  }

  std::optional<Affine> affine(Expr index) const {
    Affine form{{}, polynomial(index)};
    const auto known = [this](const Polynomial& p) {
      return llvm::all_of(p.atoms(), [this](Expr atom) { return is_known(atom); });
    };
    for (const Expr var : unknowns_in(index)) {
      auto [factor, rest] = form.rest.split(var);
      if (!known(factor)) return std::nullopt;
      if (factor != Polynomial()) form.terms.emplace_back(var, std::move(factor));
      form.rest = std::move(rest);
    }
    if (!known(form.rest)) return std::nullopt;
    return form;
  }

  bool solve_affine(Equation equation) {
    const std::optional<Affine> form = affine(equation.index);
    if (!form || form->terms.empty() ||
        !llvm::all_of(form->terms, [this](const auto& term) { return is_free(term.first); })) {
      return false;
    }
    const Expr total = equation.element - form->rest.to_expr(context_);
    if (take_digit(*form, total)) return true;

    // What is left to loop over should be short, so the longest unknown is solved for.
    const auto* longest = std::max_element(
        form->terms.begin(), form->terms.end(),
        [](const auto& a, const auto& b) { return most_trips(a.first) < most_trips(b.first); });
    const Expr factor = longest->second.to_expr(context_);
    if (factor->range.min <= 0 && factor->range.max >= 0) return false;
    Expr rest = total;
    for (const auto& term : form->terms) {
      if (&term != longest) rest = rest - term.first * term.second.to_expr(context_);
    }
    if (!factor.equals(-1)) require(eq(rest % factor, 0));
    const Expr solved = longest->first;
    eliminate(solved, factor.equals(-1) ? -rest : rest / factor);
    if (form->terms.size() == 2 && factor->range.min > 0) {
      const auto& [other, step] = form->terms[longest == form->terms.begin() ? 1 : 0];
      limit(other, step.to_expr(context_), total - factor * (solved[1] - 1),
            total - factor * solved[0]);
    }
    return true;
  }

  /// Narrows `var` to where `step * var` is in [least, most], since it may be the longer unknown
  /// at a call's sizes.
  void limit(Expr var, Expr step, Expr least, Expr most) {
    const auto elsewhere = [var](const Equation& other) { return other.index.uses(var); };
    if (most_trips(var) <= kMaxUnlimited || step->range.min <= 0 || !least->bounded() ||
        !most->bounded() || llvm::any_of(equations_, elsewhere)) {
      return;
    }
    replace(var, context_.var(max(var[0], ceil_div(least, step)), min(var[1], most / step + 1)));
  }

  /// Solves for an unknown with a factor of 1 whose size divides all the other factors.
  bool take_digit(const Affine& form, Expr total) {
    for (const auto& [digit, one] : form.terms) {
      if (form.terms.size() < 2 || one != Polynomial(1) || !digit[0].equals(0)) continue;
      const Polynomial base = polynomial(digit[1]);
      std::optional<Polynomial> higher = Polynomial();
      for (const auto& [var, factor] : form.terms) {
        if (var == digit || !higher) continue;
        const std::optional<Polynomial> part = factor.divide(base);
        higher = part ? std::optional(*higher + *part * Polynomial::atom(var)) : std::nullopt;
      }
      if (!higher) continue;
      equations_.push_back({higher->to_expr(context_), total / digit[1]});
      eliminate(digit, total % digit[1]);
      return true;
    }
    return false;
  }

  /// Leaves the equation to the mask, if its unknowns take few values.
  bool try_each(Equation equation) {
    double trips = 1;
    for (const Expr var : unknowns_in(equation.index)) trips *= most_trips(var);
    if (trips > kMaxTried) return false;
    require(eq(equation.index, equation.element));
    return true;
  }

  /// For an index that is monotone in one axis, and perhaps in a loop within it.
  bool narrow(Equation equation) {
    const Exprs vars = unknowns_in(equation.index);
    const Expr axis = vars[0];
    const auto elsewhere = [axis](const Equation& other) { return other.index.uses(axis); };
    if (vars.size() > 2 || !axis[1]->uniform || llvm::any_of(equations_, elsewhere) ||
        (vars.size() == 2 && llvm::is_contained(axes_, vars[1]))) {
      return false;
    }
    const auto [begin, end] = range_for(equation, axis);
    if (!begin) return false;

    const std::optional<Affine> form = affine(equation.index);
    if (form && form->terms.size() == 1 && form->terms[0].first != axis &&
        form->terms[0].second == Polynomial(1)) {
      eliminate(vars[1], equation.element - form->rest.to_expr(context_));
    } else {
      require(eq(equation.index, equation.element));
    }
    replace(axis, context_.var(begin, end));
    return true;
  }

  /// Loads from a table of the bisections, which every other axis would repeat.
  std::pair<Expr, Expr> range_for(const Equation& equation, Expr axis) {
    auto& range = inverter_.ranges_[{equation.index, equation.element}];
    if (range.first) return range;
    Exprs outer = inverter_.elements_;
    outer.push_back(axis);
    // A short loop within the axis need not move one way.
    const Expr inner = unknowns_in(equation.index).back();
    const bool are_taps = inner != axis && inner[0].equals(0) && inner[1].is(Op::Const) &&
                          most_trips(inner) <= kMaxTried;
    Exprs taps;
    for (int64_t i = 0; are_taps && i < inner[1]->imm; ++i)
      taps.push_back(substitute(equation.index, inner, literal(inner, i)));
    if (taps.empty()) taps = {equation.index};
    const std::optional<Window> window = joint_window(taps, axis, outer);
    if (!window) return {};
    const Expr side = context_.axis(context_.integer(2));
    const Expr steps =
        steps_outside(*window, axis, eq(side, 1), equation.element, equation.element);
    Exprs at = used_by(steps, inverter_.elements_);
    at.push_back(side);
    const Tensor* table = context_.map(inverter_.name_, at, steps);
    const auto skipped = [&](int which) {
      at.back() = context_.integer(which);
      return clamp(load(context_, table, at), literal(axis, 0), axis[1] - axis[0]);
    };
    return range = {axis[0] + skipped(0), axis[1] - skipped(1)};
  }

  /// Of the loops over ranges, that for the last axis goes outermost. Its bounds are the ones that
  /// differ between lanes, and what the others sum is then a whole row that neighbours share.
  void put_last_range_first() {
    const Exprs& elements = inverter_.elements_;
    const auto is_range = [&](Expr var) { return is_free(var) && uses_any(var, elements); };
    auto* const last = llvm::find_if(
        unknowns_, [&](Expr var) { return is_range(var) && var.uses(elements.back()); });
    if (last != unknowns_.end())
      std::rotate(std::find_if(unknowns_.begin(), last, is_range), last, last + 1);
  }

  /// Neighbouring axes that are summed whole share one loop, which the scheduler can share out.
  void merge_axes() {
    for (size_t i = axes_.size(); i-- > 0;) {
      Exprs run;
      const auto is_whole = [&](Expr axis) {
        return llvm::is_contained(unknowns_, axis) && !adjoint_.mask.uses(axis) &&
               llvm::count_if(unknowns_, [axis](Expr var) { return var.uses(axis); }) == 1;
      };
      for (size_t j = i + 1; j-- > 0 && is_whole(axes_[j]);) run.insert(run.begin(), axes_[j]);
      if (run.size() < 2) continue;
      const Exprs sizes = shape_of(run);
      const Expr merged = context_.axis(product(context_, sizes));
      auto* const first = llvm::find(unknowns_, run[0]);
      *unknowns_.erase(first, first + run.size() - 1) = merged;
      replace(run, unravel(merged, sizes));
    }
  }

  Inverter& inverter_;
  Context& context_;
  llvm::ArrayRef<Expr> axes_;
  /// Outermost first.
  Exprs unknowns_;
  llvm::SmallVector<Equation, 4> equations_;
  Adjoint adjoint_;
};

Expr Inverter::gather(llvm::ArrayRef<Expr> axes, llvm::ArrayRef<Expr> loops,
                      llvm::ArrayRef<Expr> indices, Adjoint adjoint) {
  return System(*this, axes, loops, indices, adjoint).solve();
}

}  // namespace detfuse::ir
