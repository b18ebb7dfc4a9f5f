#include "ir/specialise.h"

#include "ir/rewrite.h"
#include "ir/surrogate.h"

namespace detfuse::ir {

Program specialise(const Program& program,
                   llvm::ArrayRef<std::pair<SymbolRef, int64_t>> constants) {
  Program copy;
  copy.name = program.name;
  Context& context = *copy.context;
  const auto twin = [&](const Tensor* tensor) {
    return tensor == nullptr ? nullptr : context.tensor(tensor->id);
  };

  const llvm::DenseMap<Expr, Expr> bound(program.bindings.begin(), program.bindings.end());
  Rewriter rewrite(context, [&](Expr e, Rewriter& self) {
    if (has_surrogate(*e.get())) return self(e[1]);
    if (e->tensor != nullptr) {
      return context.make(e->op, e->type, self(e->operands), e->imm, twin(e->tensor));
    }
    if (!e.is(Op::Symbol)) return Expr();
    if (const Expr value = bound.lookup(e)) return self(value);
    for (const auto& [symbol, value] : constants) {
      if (symbol.pack() == e->imm) return context.integer(value);
    }
    return Expr();
  });
  const auto update = [&](llvm::MutableArrayRef<Expr> exprs) {
    for (Expr& e : exprs) e = e ? rewrite(e) : e;
  };

  for (uint32_t id = 0; id < program.context->tensor_count(); ++id) {
    Tensor tensor = *program.context->tensor(id);
    for (Exprs* exprs :
         {&tensor.shape, &tensor.least, &tensor.most, &tensor.axes, &tensor.operands})
      update(*exprs);
    update(tensor.rows);
    update(tensor.body);
    for (const Tensor*& item : tensor.items) item = twin(item);
    context.add(std::move(tensor));
  }
  for (const Parameter& parameter : program.parameters) {
    copy.parameters.push_back({parameter.name, twin(parameter.tensor), parameter.type});
  }
  for (const Requirement& requirement : program.requirements) {
    const Expr condition = rewrite(requirement.condition);
    if (!condition.equals(1)) copy.requirements.push_back({condition, {}});
  }
  for (const Count& count : program.counts)
    copy.counts.push_back({twin(count.tensor), rewrite(count.capacity)});
  for (Check check : program.checks) {
    update(check.axes);
    for (Expr* e : {&check.ok, &check.value, &check.size}) update(*e);
    copy.checks.push_back(std::move(check));
  }
  for (const Tensor* output : program.outputs) copy.outputs.push_back(twin(output));
  return copy;
}

}  // namespace detfuse::ir
