#include "ir/passes/relink.h"

#include <llvm/Support/SaveAndRestore.h>

namespace detfuse::ir {

Relinker::Relinker(Context& context, Rewriter::Rule rule)
    : context_(context), rewrite_(context, [this, rule = std::move(rule)](Expr e, Rewriter& self) {
        if (const Tensor* source = e.is(Op::Load) ? replacements_.lookup(e->tensor) : nullptr) {
          return context_.make(Op::Load, e->type, self(e->operands), 0, source);
        }
        return rule ? rule(e, self) : Expr();
      }) {}

void Relinker::run(Remake remake) {
  const uint32_t count = context_.tensor_count();
  for (uint32_t id = 0; id < count; ++id) {
    const Tensor& original = *context_.tensor(id);
    const llvm::SaveAndRestore origin(context_.origin, original.origin);
    Tensor copy = original;
    for (const Tensor*& item : copy.items) item = (*this)(item);
    copy.axes = rewrite_(original.axes);
    copy.operands = rewrite_(original.operands);
    if (original.body) copy.body = rewrite_(original.body);
    if (const Tensor* remade = original.is_stage() ? remake(original, copy) : nullptr) {
      replacements_[&original] = remade;
    } else if (copy.items != original.items || copy.shape != original.shape ||
               copy.axes != original.axes || copy.expressions() != original.expressions()) {
      replacements_[&original] = context_.add(std::move(copy));
    }
  }
}

const Tensor* Relinker::operator()(const Tensor* tensor) const {
  const Tensor* replacement = replacements_.lookup(tensor);
  return replacement ? replacement : tensor;
}

}  // namespace detfuse::ir
