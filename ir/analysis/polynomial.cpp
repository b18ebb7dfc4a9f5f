#include "ir/analysis/polynomial.h"

#include <algorithm>

#include "ir/core/builder.h"

namespace detfuse::ir {
namespace {

constexpr size_t kMaxMonomials = 64;
constexpr int kMaxOpened = 256;

bool by_id(Expr a, Expr b) { return a->id < b->id; }

bool precedes(const Polynomial::Monomial& a, const Polynomial::Monomial& b) {
  return std::lexicographical_compare(a.atoms.begin(), a.atoms.end(), b.atoms.begin(),
                                      b.atoms.end(), by_id);
}

/// The terms of a + sign * b, by merging.
std::vector<Polynomial::Monomial> combined(llvm::ArrayRef<Polynomial::Monomial> a,
                                           llvm::ArrayRef<Polynomial::Monomial> b, int64_t sign) {
  std::vector<Polynomial::Monomial> terms;
  terms.reserve(a.size() + b.size());
  const auto* next = a.begin();
  for (const Polynomial::Monomial& term : b) {
    while (next != a.end() && precedes(*next, term)) terms.push_back(*next++);
    int64_t sum = 0;
    __builtin_mul_overflow(term.coefficient, sign, &sum);
    if (next != a.end() && next->atoms == term.atoms)
      __builtin_add_overflow(sum, (next++)->coefficient, &sum);
    if (sum != 0) terms.push_back({term.atoms, sum});
  }
  terms.insert(terms.end(), next, a.end());
  return terms;
}

Polynomial expand(Expr e, llvm::function_ref<Expr(Expr)> open, int& budget) {
  const Expr opened = e.is(Op::Const) ? e : budget-- > 0 ? open(e) : Expr();
  if (!opened) return Polynomial::atom(e);
  if (opened != e) return expand(opened, open, budget);
  if (e.is(Op::Const)) return Polynomial(e->imm);
  if (e.is(Op::Neg)) return Polynomial() - expand(e[0], open, budget);
  if (!e.is(Op::Add) && !e.is(Op::Sub) && !e.is(Op::Mul)) return Polynomial::atom(e);
  const Polynomial a = expand(e[0], open, budget);
  const Polynomial b = expand(e[1], open, budget);
  if (!e.is(Op::Mul)) return e.is(Op::Add) ? a + b : a - b;
  return a.terms().size() * b.terms().size() > kMaxMonomials ? Polynomial::atom(e) : a * b;
}

}  // namespace

Polynomial::Polynomial(int64_t constant) {
  if (constant != 0) terms_.push_back({{}, constant});
}

Polynomial Polynomial::atom(Expr e) { return normalised({{{e}, 1}}); }

Polynomial Polynomial::of(Expr e) {
  return of(e, [](Expr node) { return node; });
}

Polynomial Polynomial::of(Expr e, llvm::function_ref<Expr(Expr)> open) {
  int budget = kMaxOpened;
  return expand(e, open, budget);
}

Polynomial Polynomial::normalised(std::vector<Monomial> terms) {
  llvm::sort(terms, precedes);
  Polynomial result;
  for (Monomial& term : terms) {
    if (!result.terms_.empty() && result.terms_.back().atoms == term.atoms) {
      int64_t& sum = result.terms_.back().coefficient;
      __builtin_add_overflow(sum, term.coefficient, &sum);
    } else {
      result.terms_.push_back(std::move(term));
    }
  }
  std::erase_if(result.terms_, [](const Monomial& term) { return term.coefficient == 0; });
  return result;
}

Polynomial Polynomial::operator+(const Polynomial& other) const {
  Polynomial sum;
  sum.terms_ = combined(terms_, other.terms_, 1);
  return sum;
}

Polynomial Polynomial::operator-(const Polynomial& other) const {
  Polynomial difference;
  difference.terms_ = combined(terms_, other.terms_, -1);
  return difference;
}

Polynomial Polynomial::operator*(const Polynomial& other) const {
  std::vector<Monomial> terms;
  for (const Monomial& a : terms_) {
    for (const Monomial& b : other.terms_) {
      Monomial& term = terms.emplace_back();
      std::merge(a.atoms.begin(), a.atoms.end(), b.atoms.begin(), b.atoms.end(),
                 std::back_inserter(term.atoms), by_id);
      __builtin_mul_overflow(a.coefficient, b.coefficient, &term.coefficient);
    }
  }
  return normalised(std::move(terms));
}

std::optional<int64_t> Polynomial::as_constant() const {
  if (terms_.empty() || terms_.back().atoms.empty()) return constant_term();
  return std::nullopt;
}

int64_t Polynomial::constant_term() const {
  return !terms_.empty() && terms_[0].atoms.empty() ? terms_[0].coefficient : 0;
}

Exprs Polynomial::atoms() const {
  Exprs all;
  for (const Monomial& term : terms_) llvm::append_range(all, term.atoms);
  llvm::sort(all, by_id);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

std::pair<Polynomial, Polynomial> Polynomial::split(Expr atom) const {
  std::vector<Monomial> with;
  std::vector<Monomial> without;
  for (Monomial term : terms_) {
    auto* const found = llvm::find(term.atoms, atom);
    const bool has_atom = found != term.atoms.end();
    if (has_atom) term.atoms.erase(found);
    (has_atom ? with : without).push_back(std::move(term));
  }
  return {normalised(std::move(with)), normalised(std::move(without))};
}

std::optional<Polynomial> Polynomial::divide(const Polynomial& divisor) const {
  if (divisor.terms_.size() != 1 || divisor.terms_[0].coefficient <= 0) return std::nullopt;
  const Monomial& factor = divisor.terms_[0];
  Polynomial quotient = *this;
  for (const Expr atom : factor.atoms) {
    auto [with, without] = quotient.split(atom);
    if (!without.terms_.empty()) return std::nullopt;
    quotient = std::move(with);
  }
  for (Monomial& term : quotient.terms_) {
    if (term.coefficient % factor.coefficient != 0) return std::nullopt;
    term.coefficient /= factor.coefficient;
  }
  return quotient;
}

Expr Polynomial::to_expr(Context& context) const {
  Expr sum = context.integer(0);
  for (const Monomial& term : terms_) sum = sum + product(context, term.atoms) * term.coefficient;
  return sum;
}

}  // namespace detfuse::ir
