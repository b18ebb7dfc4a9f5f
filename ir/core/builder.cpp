#include "ir/core/builder.h"

#include "ir/support/error.h"

namespace detfuse::ir {
namespace {

Exprs results_of(Expr loop, llvm::ArrayRef<DType> types) {
  Exprs results;
  for (const DType type : types) {
    results.push_back(
        loop->context->make(Op::Result, type, {loop}, static_cast<int64_t>(results.size())));
  }
  return results;
}

}  // namespace

Expr unary(Op op, Expr a) { return a->context->make(op, a->type, {a}); }

Expr binary(Op op, Expr a, Expr b) {
  ensure(a->type == b->type, "operands differ in type");
  const bool compares = op >= Op::Eq && op <= Op::Le;
  return a->context->make(op, compares ? DType::Bool : a->type, {a, b});
}

Expr fma(Expr a, Expr b, Expr c) { return a->context->make(Op::Fma, a->type, {a, b, c}); }

Expr math(MathFn fn, llvm::ArrayRef<Expr> operands) {
  return operands[0]->context->make(Op::Math, operands[0]->type, operands,
                                    static_cast<int64_t>(fn));
}

Expr select(Expr condition, Expr a, Expr b) {
  ensure(condition->type == DType::Bool && a->type == b->type, "bad types in a select");
  return a->context->make(Op::Select, a->type, {condition, a, b});
}

Expr cast(Expr a, DType type) { return a->context->make(Op::Cast, type, {a}); }

Expr bitcast(Expr a, DType type) { return a->context->make(Op::Bitcast, type, {a}); }

Expr product(Context& context, llvm::ArrayRef<Expr> factors) {
  Expr result = context.integer(1);
  for (const Expr factor : factors) result = result * factor;
  return result;
}

Expr as_tree(Op op, std::vector<Expr> terms) {
  for (size_t i = 0; i + 1 < terms.size(); i += 2)
    terms.push_back(binary(op, terms[i], terms[i + 1]));
  return terms.back();
}

Expr largest(Context& context, std::vector<Expr> values) {
  values.push_back(context.real(0, DType::Float64));
  return as_tree(Op::Max, std::move(values));
}

Exprs used_by(Expr e, llvm::ArrayRef<Expr> vars) {
  Exprs used;
  llvm::copy_if(vars, std::back_inserter(used), [e](Expr var) { return e.uses(var); });
  return used;
}

bool uses_any(Expr e, llvm::ArrayRef<Expr> vars) {
  return llvm::any_of(vars, [e](Expr var) { return e.uses(var); });
}

Exprs shape_of(llvm::ArrayRef<Expr> axes) {
  Exprs shape;
  for (const Expr axis : axes) shape.push_back(axis[1]);
  return shape;
}

Exprs new_axes(llvm::ArrayRef<Expr> shape) {
  Exprs axes;
  for (const Expr size : shape) axes.push_back(size->context->axis(size));
  return axes;
}

Expr ravel(Context& context, llvm::ArrayRef<Expr> indices, llvm::ArrayRef<Expr> shape) {
  Expr position = context.integer(0);
  for (size_t i = 0; i < indices.size(); ++i) position = position * shape[i] + indices[i];
  return position;
}

Exprs unravel(Expr position, llvm::ArrayRef<Expr> shape) {
  Exprs indices(shape.size());
  for (size_t i = shape.size(); i-- > 1;) {
    indices[i] = position % shape[i];
    position = position / shape[i];
  }
  if (!shape.empty()) indices[0] = position;
  return indices;
}

Expr pick(Expr index, llvm::ArrayRef<Expr> options) {
  Expr result = options.back();
  for (size_t i = options.size() - 1; i-- > 0;) result = select(eq(index, i), options[i], result);
  return result;
}

Exprs conjuncts(Expr condition) {
  Exprs parts;
  Exprs pending{condition};
  Exprs seen;
  while (!pending.empty()) {
    const Expr next = pending.pop_back_val();
    if (llvm::is_contained(seen, next)) continue;
    seen.push_back(next);
    if (next.is(Op::And)) {
      pending.append({next[1], next[0]});
    } else if (!next.equals(1)) {
      parts.push_back(next);
    }
  }
  return parts;
}

Expr load(Context& context, const Tensor* tensor, llvm::ArrayRef<Expr> indices, Expr mask,
          Expr fill) {
  ensure(indices.size() == tensor->rank(), "a load needs one index for each axis");
  Exprs operands(indices.begin(), indices.end());
  operands.push_back(mask ? mask : context.boolean(true));
  operands.push_back(fill ? fill : context.integer(0, tensor->type));
  return context.make(Op::Load, tensor->type, operands, 0, tensor);
}

Expr extent(const Tensor* tensor, size_t axis, Expr item) {
  if (!tensor->is_list() || axis == 0) return tensor->shape[axis];
  if (tensor->kind == Tensor::Kind::InputList) {
    return item_field(tensor, item, ItemColumn::size(axis - 1));
  }
  Exprs sizes;
  for (const Tensor* option : tensor->items) sizes.push_back(option->shape[axis - 1]);
  return pick(item, sizes);
}

Expr item_field(const Tensor* list, Expr item, int64_t column) {
  Context& context = *item->context;
  Expr least = context.integer(Interval{}.min);
  Expr most = context.integer(Interval{}.max);
  if (column == ItemColumn::kStart) {
    least = context.integer(0);
    most = list->rows;
  }
  for (size_t axis = 0; axis < list->least.size(); ++axis) {
    if (column != ItemColumn::size(axis)) continue;
    least = list->least[axis];
    most = list->most[axis];
  }
  item = clamp(item, context.integer(0), list->shape[0] - 1);
  return context.make(Op::Item, DType::Int64, {item, least, most}, column, list);
}

Expr combine(Combiner combiner, Expr a, Expr b) {
  return combiner == Combiner::Sum ? a + b : combiner == Combiner::Min ? min(a, b) : max(a, b);
}

Expr reduce(Combiner combiner, Expr var, Expr value) { return reduce(var, {{combiner, value}})[0]; }

Exprs reduce(Expr var, llvm::ArrayRef<Term> terms) {
  ensure(!terms.empty() && terms.size() <= kMaxTerms, "bad number of terms in a reduction");
  Exprs operands{var};
  llvm::SmallVector<DType, 4> types;
  int64_t combiners = 0;
  for (const Term& term : terms) {
    combiners |= static_cast<int64_t>(term.combiner) << (4 * types.size());
    operands.push_back(term.value);
    types.push_back(is_arg(term.combiner) ? DType::Int64 : term.value->type);
  }
  return results_of(var->context->make(Op::Reduce, DType::Bool, operands, combiners), types);
}

Exprs fold(Expr var, llvm::ArrayRef<Expr> carries, llvm::ArrayRef<Expr> inits,
           llvm::ArrayRef<Expr> nexts) {
  ensure(carries.size() == inits.size() && carries.size() == nexts.size(), "uneven fold");
  Exprs operands{var};
  for (const auto part : {carries, inits, nexts}) llvm::append_range(operands, part);
  llvm::SmallVector<DType, 4> types;
  for (const Expr carry : carries) types.push_back(carry->type);
  return results_of(var->context->make(Op::Fold, DType::Bool, operands), types);
}

}  // namespace detfuse::ir
