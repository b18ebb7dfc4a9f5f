#include "codegen/translate/translation.h"

#include "codegen/analysis/kernel_name.h"
#include "codegen/translate/addresses.h"
#include "codegen/translate/arithmetic.h"
#include "codegen/translate/loads.h"
#include "codegen/translate/reductions.h"
#include "ir/core/rewrite.h"

namespace detfuse::codegen {

using namespace ir;

namespace {

Value translate_node(Translation& t, Expr e) {
  if (e.is(Op::Read)) return translate_read(t, e);
  if (e.is(Op::Item)) return table_entry(t, e->tensor, e[0], e->imm);
  if (e.is(Op::Result)) return loop_results(t, e[0])[e->imm];
  if (const Value selected = t.selector.select_value(t, e)) return selected;
  return translate_arithmetic(t, e);
}

}  // namespace

Translation::Translation(const scheduler::Kernel& kernel, const Target& target, IndexWidth width,
                         Selector& selector)
    : kernel(kernel),
      context(*kernel.block->context),
      target(target),
      selector(selector),
      roots(expressions_of(kernel.body)),
      nodes(nodes_of(roots)),
      uses(kernel, nodes),
      records(nodes),
      types(width),
      b(kernel_name(kernel), kernel.threads()),
      scope(b, types, uses) {
  for (const Tensor* local : kernel.locals) {
    locals[local] =
        b.append(Opcode::Local, {memory_type(local->type), 1, true}, {}, local->shape[0]->imm);
  }
}

Value Translation::value(Expr e, DType type) {
  if (e.is(Op::Const)) return b.constant({e->imm}, type);
  if (!e->uniform) return b.convert(value(e), type);
  if (type != e->type) types.assume_no_wrap(e);
  return b.argument({.value = e, .type = {type}});
}

Value Translation::value(Expr e) {
  if (e->uniform) return value(e, types.storage_type(e));
  if (e.is(Op::Var)) return scope.binding(e).value;
  if (const Values* known = scope.recall(e)) return known->front();
  const Value result = b.convert(translate_node(*this, e), types.storage_type(e));
  const bool grows = e.is(Op::Add) || e.is(Op::Sub) || e.is(Op::Mul);
  const bool narrows = e.is(Op::Item) || e.is(Op::Mod) || e.is(Op::Min) || e.is(Op::Max);
  if (grows || (narrows && types.is_narrow(e))) types.assume_no_wrap(e);
  scope.remember(e, {result});
  return result;
}

}  // namespace detfuse::codegen
