#include "ir/core/rewrite.h"

#include "ir/support/work_limit.h"

namespace detfuse::ir {

std::vector<Expr> nodes_of(llvm::ArrayRef<Expr> roots) {
  // Without recursion, since ops call this on their caller's stack, however small that is.
  struct Visit {
    Expr node;
    llvm::ArrayRef<Expr> operands_left;
  };
  llvm::SmallVector<Visit, 32> path{{Expr(), roots}};
  llvm::SmallDenseSet<Expr, 32> seen;
  std::vector<Expr> nodes;
  while (!path.empty()) {
    Visit& top = path.back();
    if (top.operands_left.empty()) {
      if (top.node) nodes.push_back(top.node);
      path.pop_back();
      continue;
    }
    const Expr next = top.operands_left.front();
    top.operands_left = top.operands_left.drop_front();
    if (seen.insert(next).second) path.push_back({next, next->operands});
  }
  WorkLimit::spend(std::ssize(nodes) / 8);
  return nodes;
}

Expr Rewriter::operator()(Expr e) {
  if (const Expr found = done_.lookup(e)) return found;
  Expr result = rule_ ? rule_(e, *this) : Expr();
  if (!result) result = rebuild(e);
  done_[e] = result;
  return result;
}

Exprs Rewriter::operator()(llvm::ArrayRef<Expr> exprs) {
  Exprs results;
  for (const Expr e : exprs) results.push_back((*this)(e));
  return results;
}

Expr Rewriter::rebuild(Expr e) {
  const Exprs operands = (*this)(e->operands);
  if (e->context == &context_ && e->operands.equals(operands)) return e;
  if (e.is(Op::Var)) return context_.var(operands[0], operands[1]);
  if (e.is(Op::Carry)) return context_.carry(operands[0], e->type);
  return context_.make(e->op, e->type, operands, e->imm, e->tensor);
}

Expr substitute(Expr e, llvm::ArrayRef<Expr> vars, llvm::ArrayRef<Expr> values) {
  return substitute(llvm::ArrayRef<Expr>(e), vars, values)[0];
}

Exprs substitute(llvm::ArrayRef<Expr> exprs, llvm::ArrayRef<Expr> vars,
                 llvm::ArrayRef<Expr> values) {
  if (exprs.empty()) return {};
  Context& context = *exprs[0]->context;
  llvm::DenseSet<Expr> changed(vars.begin(), vars.end());
  Rewriter rewriter(context, [&](Expr e, Rewriter& rewrite) {
    if (llvm::none_of(e->vars, [&](Expr var) { return changed.contains(var); })) return e;
    if ((e.is(Op::Reduce) || e.is(Op::Fold)) && changed.insert(e[0]).second) {
      rewrite.replace(e[0], context.var(rewrite(e[0][0]), rewrite(e[0][1])));
    }
    return Expr();
  });
  for (size_t i = 0; i < vars.size(); ++i) rewriter.replace(vars[i], values[i]);
  return rewriter(exprs);
}

}  // namespace detfuse::ir
