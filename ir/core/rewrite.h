#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>

#include <functional>
#include <vector>

#include "ir/core/context.h"

/// Traversal and rewriting of expressions, from which the passes are built. Nodes are immutable, so
/// a rewrite gives a new expression. Substituting `2 * k` for i turns `x[i] + 1` into `x[2 * k] +
/// 1`.
namespace detfuse::ir {

/// Every node at or below `roots`, once, with operands before their users.
std::vector<Expr> nodes_of(llvm::ArrayRef<Expr> roots);

/// Rebuilds expressions from the leaves up, visiting each node once over all its calls.
class Rewriter {
 public:
  /// Gives a node's replacement, or null to have it rebuilt from its rewritten operands. It may
  /// call the rewriter.
  using Rule = std::function<Expr(Expr, Rewriter&)>;

  explicit Rewriter(Context& context, Rule rule = {}) : context_(context), rule_(std::move(rule)) {}

  /// Fixes the result for `from`.
  void replace(Expr from, Expr to) { done_[from] = to; }
  Expr operator()(Expr e);
  Exprs operator()(llvm::ArrayRef<Expr> exprs);
  /// `e` with its operands rewritten.
  Expr rebuild(Expr e);

 private:
  Context& context_;
  Rule rule_;
  llvm::DenseMap<Expr, Expr> done_;
};

/// `e` with each of `vars` replaced by its value. Loops that change get new Vars, so that none is
/// bound twice.
Expr substitute(Expr e, llvm::ArrayRef<Expr> vars, llvm::ArrayRef<Expr> values);
Exprs substitute(llvm::ArrayRef<Expr> exprs, llvm::ArrayRef<Expr> vars,
                 llvm::ArrayRef<Expr> values);

}  // namespace detfuse::ir
