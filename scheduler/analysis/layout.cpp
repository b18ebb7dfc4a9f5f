#include "scheduler/analysis/layout.h"

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "ir/passes/bounds.h"
#include "scheduler/analysis/audit.h"
#include "scheduler/analysis/range_tests.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

Expr keep_sums_of_sizes(Expr e) { return e->uniform && !e.is(Op::Mul) ? Expr() : e; }

size_t divisions_in(const Polynomial& p) {
  return llvm::count_if(p.atoms(),
                        [](Expr e) { return !e->uniform && (e.is(Op::Div) || e.is(Op::Mod)); });
}

/// A reshape splits an index into quotients and remainders, and the strides may put it together
/// again. That shows once each a % b is written as a - a / b * b.
Polynomial simplest_form(Expr offset) {
  const Polynomial plain = address_polynomial(offset);
  if (divisions_in(plain) < 2) return plain;
  const auto open_but = [&](llvm::ArrayRef<Expr> quotients) {
    return Polynomial::of(offset, [&](Expr e) {
      const bool opens =
          e.is(Op::Mod) && !e->uniform && !llvm::is_contained(quotients, e[0] / e[1]);
      return opens ? e[0] - e[0] / e[1] * e[1] : keep_sums_of_sizes(e);
    });
  };
  // A remainder whose quotient does not cancel stays, or the sum's terms would be far larger than
  // it.
  const Exprs left = open_but({}).atoms();
  // An offset too long to be taken wholly apart does not show which quotients cancel.
  const auto is_unopened = [](Expr e) {
    return !e->uniform && (e.is(Op::Add) || e.is(Op::Sub) || e.is(Op::Mul) || e.is(Op::Mod));
  };
  if (llvm::any_of(left, is_unopened)) return plain;
  const Polynomial opened = open_but(left);
  return divisions_in(opened) < divisions_in(plain) ? opened : plain;
}

Expr padded(Expr size, int multiple) { return ceil_div(size, multiple) * multiple; }

}  // namespace

Layout Layout::row_major(size_t rank) {
  Layout layout;
  for (size_t axis = 0; axis < rank; ++axis) layout.order.push_back(axis);
  layout.unit_axis = static_cast<int>(rank) - 1;
  return layout;
}

Layout Layouts::layout_of(const Tensor* tensor) const {
  const auto found = layouts_.find(tensor);
  if (found != layouts_.end()) return found->second;
  return Layout::row_major(tensor->rank() - (tensor->is_list() ? 1 : 0));
}

Expr Layouts::stride(Context& context, const Tensor* tensor, size_t axis, Expr item) const {
  if (tensor->kind == Tensor::Kind::Choice) {
    Exprs strides;
    for (const Tensor* option : tensor->items) strides.push_back(stride(context, option, axis, {}));
    return pick(item, strides);
  }
  const Layout layout = layout_of(tensor);
  Expr result = context.integer(1);
  if (static_cast<int>(axis) == layout.unit_axis) return result;
  if (layout.order.empty()) {
    return item ? item_field(tensor, item, ItemColumn::stride(axis))
                : context.symbol(
                      {tensor->parameter, SymbolRef::Field::Stride, static_cast<int>(axis)});
  }
  for (const size_t inner : llvm::reverse(layout.order)) {
    if (inner == axis) break;
    const Expr size = extent(tensor, inner + (item ? 1 : 0), item);
    result = result * (inner == layout.order.back() ? padded(size, layout.padding) : size);
  }
  return result;
}

Expr Layouts::capacity(Context& context, const Tensor* tensor) const {
  const Layout layout = layout_of(tensor);
  Exprs sizes = tensor->shape;
  if (!sizes.empty()) sizes[layout.unit_axis] = padded(sizes[layout.unit_axis], layout.padding);
  return product(context, sizes);
}

Polynomial Layouts::offset(const Tensor* tensor, llvm::ArrayRef<Expr> indices) const {
  if (indices.empty()) return {};
  Context& context = *indices[0]->context;
  const Expr item = tensor->is_list() ? indices[0] : Expr();
  if (item) indices = indices.drop_front();
  Expr sum = context.integer(0);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    sum = sum + indices[axis] * stride(context, tensor, axis, item);
  }
  return simplest_form(sum);
}

std::optional<int64_t> Layouts::step(Expr load, Expr var) const {
  if (load->tensor->is_list() && load[0].uses(var)) return std::nullopt;
  const auto stride = stride_along(offset(load->tensor, Access(load).indices), var);
  return stride ? stride->as_constant() : std::nullopt;
}

Exprs Layouts::flatten(llvm::ArrayRef<Expr> exprs, const Prover& facts) const {
  if (exprs.empty()) return {};
  Context& context = *exprs[0]->context;
  Rewriter flat(context, [&](Expr e, Rewriter& self) {
    if (e->uniform) return e;
    // Division is much cheaper by a size that plainly is not negative.
    if ((e.is(Op::Div) || e.is(Op::Mod)) && is_integer(e->type) && e[1]->uniform &&
        e[1]->range.min < 0 && inside(facts, e->vars).proves(ge(e[1], 0))) {
      return binary(e->op, self(e[0]), max(e[1], 0));
    }
    if (e.is(Op::Select))
      return select(self(merge_range_tests(e[0], facts)), self(e[1]), self(e[2]));
    if (!e.is(Op::Load)) return Expr();
    const Access access(e);
    const Expr position = offset(e->tensor, access.indices).to_expr(context);
    Exprs operands;
    if (e->tensor->is_list()) operands.push_back(e[0]);
    operands.append({position, merge_range_tests(access.mask, facts)});
    // The proof that this load is safe may rest on a loop that it could now leave.
    for (const Expr var : e->vars) {
      if (llvm::none_of(operands, [var](Expr part) { return part.uses(var); }) &&
          llvm::any_of(access.indices, [var](Expr index) { return index.uses(var); })) {
        operands.back() = operands.back() & lt(var[0], var[1]);
      }
    }
    operands.push_back(access.fill);
    return context.make(Op::Read, e->type, self(operands), 0, e->tensor);
  });
  const Exprs guarded = guard_loads(exprs, facts);
  return flat(audits_proofs() ? with_tripwires(guarded) : guarded);
}

Polynomial address_polynomial(Expr offset) { return Polynomial::of(offset, keep_sums_of_sizes); }

std::optional<Polynomial> stride_along(const Polynomial& offset, Expr var) {
  const auto [factor, rest] = offset.split(var);
  const auto uses_var = [var](Expr atom) { return atom.uses(var); };
  if (llvm::any_of(factor.atoms(), uses_var) || llvm::any_of(rest.atoms(), uses_var)) {
    return std::nullopt;
  }
  return factor;
}

std::optional<int64_t> step_of(Expr offset, Expr var) {
  const auto stride = stride_along(address_polynomial(offset), var);
  return stride ? stride->as_constant() : std::nullopt;
}

Expr read(const Tensor* tensor, Expr offset, Expr mask) {
  Context& context = *offset->context;
  if (!mask) mask = context.boolean(true);
  return context.make(Op::Read, tensor->type, {offset, mask, context.integer(0, tensor->type)}, 0,
                      tensor);
}

Destination destination_of(Expr mask, llvm::ArrayRef<Expr> indices, llvm::ArrayRef<Expr> shape) {
  // The position of an item that is dropped is never used, but it must not count as a large index.
  Exprs clamped;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Expr index = indices[axis];
    const bool fits = index.is(Op::Var) && index[0].equals(0) && index[1] == shape[axis];
    if (!fits) mask = mask & in_range(index, shape[axis]);
    clamped.push_back(fits ? index : max(0, min(index, shape[axis])));
  }
  return {mask, ravel(*mask->context, clamped, shape)};
}

}  // namespace detfuse::scheduler
