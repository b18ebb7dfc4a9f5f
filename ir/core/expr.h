#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/DenseMapInfo.h>
#include <llvm/ADT/SmallVector.h>

#include <cstdint>

#include "ir/core/interval.h"
#include "ir/core/scalar.h"
#include "ir/support/dtype.h"

/// The scalar expressions of the IR. A program (program.h) is a list of tensors (tensor.h), and
/// each computed tensor gives one expression for its elements. `relu(x + bias)` reads:
///
///     out[i, j] = max(0, x[i, j] + bias[j])
///
/// Here i and j are Vars, `x[i, j]` is a Load, and the sizes of x are Symbols. ir/support/op.h
/// lists all kinds of node. An expression is "uniform" if it has one value for a whole call, as a
/// size does.
namespace detfuse::ir {

class Context;
struct Node;
struct Tensor;

/// A handle to an immutable, interned node: two handles are equal when their expressions are.
/// It is valid for as long as its Context is. `ir/core/builder.h` makes them.
class Expr {
 public:
  Expr() = default;
  explicit Expr(const Node* node) : node_(node) {}

  const Node* operator->() const { return node_; }
  const Node* get() const { return node_; }
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Expr&) const = default;

  /// The operand at `index`.
  Expr operator[](size_t index) const;
  bool is(Op op) const;
  /// Whether this is an integer or bool constant of that value.
  bool equals(int64_t value) const;
  /// Whether the Var `var` is free in this expression.
  bool uses(Expr var) const;

 private:
  const Node* node_ = nullptr;
};

using Exprs = llvm::SmallVector<Expr, 4>;

/// Expressions may nest this deep. The limit lets every pass recurse.
inline constexpr int kMaxDepth = 4096;

/// `Op` says what `imm` and `operands` hold for each kind.
struct Node {
  Op op;
  DType type;
  /// Made of constants and symbols only, so the host can evaluate it before a launch.
  bool uniform;
  /// Whether the host can bound this int64 from sizes alone, on each side. See
  /// `ir/core/magnitude.h`.
  bool bounded_below;
  bool bounded_above;
  /// That bound if every size is 1. What is huge even then is data, such as a hash, and may wrap.
  float scale;
  /// A Reduce or Fold occurs at or below this node.
  bool has_loop;
  uint16_t depth;
  /// How many of the program's counts must be known to evaluate it: one more than the last used.
  uint16_t counts;
  /// Rises in order of creation, so operands have lower ids than their users.
  uint32_t id;
  int64_t imm;
  const Tensor* tensor;
  llvm::ArrayRef<Expr> operands;
  /// The free Vars, by rising id. A Var's bounds count as part of it.
  llvm::ArrayRef<Expr> vars;
  /// Holds for integers and bools wherever all of `vars` are within their bounds.
  Interval range;
  Context* context;

  bool bounded() const { return bounded_below && bounded_above; }
};

inline Expr Expr::operator[](size_t index) const { return node_->operands[index]; }
inline bool Expr::is(Op op) const { return node_->op == op; }
inline bool Expr::equals(int64_t value) const {
  return is(Op::Const) && !is_float(node_->type) && node_->imm == value;
}
inline bool Expr::uses(Expr var) const { return llvm::is_contained(node_->vars, var); }

/// The parts of a Load or a Read. A Read has one index, or two with the list item first.
struct Access {
  explicit Access(Expr load)
      : indices(load->operands.drop_back(2)),
        mask(load[indices.size()]),
        fill(load->operands.back()) {}
  llvm::ArrayRef<Expr> indices;
  Expr mask;
  Expr fill;
};

/// The parts of a Fold.
struct FoldParts {
  explicit FoldParts(Expr fold)
      : var(fold[0]),
        carries(fold->operands.slice(1, fold->operands.size() / 3)),
        inits(fold->operands.slice(1 + carries.size(), carries.size())),
        nexts(fold->operands.take_back(carries.size())) {}
  Expr var;
  llvm::ArrayRef<Expr> carries;
  llvm::ArrayRef<Expr> inits;
  llvm::ArrayRef<Expr> nexts;
};

/// A Reduce holds at most this many terms, since their combiners share `imm`.
inline constexpr size_t kMaxTerms = 15;

/// One of the values that a Reduce combines over its loop.
struct Term {
  Combiner combiner;
  Expr value;
  bool operator==(const Term&) const = default;
};

inline llvm::SmallVector<Term, 2> terms_of(Expr reduce) {
  llvm::SmallVector<Term, 2> terms;
  for (Expr value : reduce->operands.drop_front()) {
    terms.push_back({static_cast<Combiner>((reduce->imm >> (4 * terms.size())) & 15), value});
  }
  return terms;
}

/// Whether this is the index that an ArgMin or an ArgMax gives.
inline bool is_arg_result(const Node& node) {
  return node.op == Op::Result && node.operands[0].is(Op::Reduce) &&
         is_arg(terms_of(node.operands[0])[node.imm].combiner);
}

}  // namespace detfuse::ir

template <>
struct llvm::DenseMapInfo<detfuse::ir::Expr> {
  using Expr = detfuse::ir::Expr;
  using Pointer = DenseMapInfo<const detfuse::ir::Node*>;
  // NOLINTBEGIN(readability-identifier-naming): LLVM fixes these names.
  static Expr getEmptyKey() { return Expr(Pointer::getEmptyKey()); }
  static Expr getTombstoneKey() { return Expr(Pointer::getTombstoneKey()); }
  static unsigned getHashValue(Expr e) { return Pointer::getHashValue(e.get()); }
  static bool isEqual(Expr a, Expr b) { return a == b; }
  // NOLINTEND(readability-identifier-naming)
};
