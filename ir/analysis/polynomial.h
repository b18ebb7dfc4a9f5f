#pragma once

#include <llvm/ADT/STLExtras.h>

#include <optional>
#include <vector>

#include "ir/core/context.h"

/// A normal form for index arithmetic, in which expressions can be compared, and the coefficient of
/// a loop index read off:
///
///     before: (i + 1) * W + j - W
///     after:  i * W + j, whose coefficient of i is W
namespace detfuse::ir {

/// An int64 expression as a sum of products of atoms, in one canonical order. An atom is whatever
/// is not taken apart. Coefficients wrap as int64 does.
class Polynomial {
 public:
  struct Monomial {
    /// By rising id; none for the constant term.
    Exprs atoms;
    int64_t coefficient = 0;
    bool operator==(const Monomial&) const = default;
  };

  Polynomial() = default;
  explicit Polynomial(int64_t constant);
  static Polynomial atom(Expr e);
  /// Takes apart every Add, Sub, Mul and Neg, while the result stays small. That is exact modulo
  /// 2^64, so it suits sizes and addresses.
  static Polynomial of(Expr e);
  /// The same, but `open` is asked about each node: it gives an equal expression to take apart
  /// (the node itself, as a rule), or null to keep the node as an atom.
  static Polynomial of(Expr e, llvm::function_ref<Expr(Expr)> open);

  Polynomial operator+(const Polynomial& other) const;
  Polynomial operator-(const Polynomial& other) const;
  Polynomial operator*(const Polynomial& other) const;
  bool operator==(const Polynomial&) const = default;

  const std::vector<Monomial>& terms() const { return terms_; }
  std::optional<int64_t> as_constant() const;
  int64_t constant_term() const;
  /// The distinct atoms, by rising id.
  Exprs atoms() const;
  /// (a, b) such that this is a * atom + b, and b is free of `atom`.
  std::pair<Polynomial, Polynomial> split(Expr atom) const;
  /// The exact quotient, if `divisor` is one monomial that divides every term.
  std::optional<Polynomial> divide(const Polynomial& divisor) const;
  Expr to_expr(Context& context) const;

 private:
  static Polynomial normalised(std::vector<Monomial> terms);

  std::vector<Monomial> terms_;
};

}  // namespace detfuse::ir
