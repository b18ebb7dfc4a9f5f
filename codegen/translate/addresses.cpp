#include "codegen/translate/addresses.h"

#include <llvm/ADT/MapVector.h>

#include "codegen/translate/vector_loops.h"
#include "ir/core/builder.h"
#include "scheduler/analysis/layout.h"

namespace detfuse::codegen {

using namespace ir;
using enum Opcode;

namespace {

Value base_of(Translation& t, const Tensor* tensor, Expr item) {
  const Type type{memory_type(tensor->type), 1, true};
  if (const Value local = t.locals.lookup(tensor)) return local;
  if (tensor->kind == Tensor::Kind::InputList) {
    return t.b.bitcast(table_entry(t, tensor, item, ItemColumn::kAddress), type);
  }
  if (tensor->kind != Tensor::Kind::Choice) {
    return t.b.argument({.kind = Parameter::Kind::Address,
                         .tensor = tensor,
                         .type = type,
                         .written = t.uses.is_result(tensor)});
  }
  Value base = base_of(t, tensor->items.back(), {});
  for (size_t i = tensor->items.size() - 1; i-- > 0;) {
    const Value picked = t.value(eq(item, i));
    base = t.b.select(picked, base_of(t, tensor->items[i], {}), base);
  }
  return base;
}

/// Groups the terms so that the host works out all it can, and the rest is hoisted furthest.
OffsetTerms group_terms(Translation& t, const Polynomial& offset) {
  llvm::MapVector<Expr, Expr> factors;
  for (const Polynomial::Monomial& term : offset.terms()) {
    if (term.atoms.empty()) continue;
    Exprs moving;
    Expr fixed = t.context.integer(1);
    for (const Expr atom : term.atoms) {
      if (atom->uniform) {
        fixed = fixed * atom;
      } else {
        moving.push_back(atom);
      }
    }
    llvm::stable_sort(moving,
                      [&](Expr a, Expr b) { return t.scope.depth_of(a) < t.scope.depth_of(b); });
    Expr& factor = factors.insert({product(t.context, moving), t.context.integer(0)}).first->second;
    factor = factor + fixed * term.coefficient;
  }
  OffsetTerms terms{{}, t.context.integer(0), offset.constant_term()};
  for (const auto& [moving, factor] : factors) {
    const Expr term = moving * factor;
    const Value value = t.value(term);
    Expr& sum = t.b.lanes_of(value) > 1 ? terms.vector : terms.scalars[t.b.depth_of(value)];
    sum = sum ? sum + term : term;
  }
  return terms;
}

/// The stride, and a type that holds the distance across all `lanes`.
std::pair<Expr, DType> typed_stride(Translation& t, const Address& address, int lanes) {
  const Expr stride = address.stride.to_expr(t.context);
  const Expr reach = stride * std::max(lanes, lanes / scheduler::kGroupLanes * address.spacing);
  t.types.assume_no_wrap(reach);
  return {stride, t.types.storage_type(reach)};
}

}  // namespace

Address address_of(Translation& t, const Tensor* tensor, Expr item, Expr offset) {
  const Value base = base_of(t, tensor, item);
  Polynomial position = scheduler::address_polynomial(offset);
  Address address;
  for (const Expr var : offset->vars) {
    const Binding binding = t.scope.lookup(var);
    const auto stride = binding.first_lane ? scheduler::stride_along(position, var) : std::nullopt;
    const auto is_scalar = [&](Expr atom) {
      return atom == var || t.b.lanes_of(t.value(atom)) == 1;
    };
    if (!stride || t.b.lanes_of(base) > 1 || !llvm::all_of(position.atoms(), is_scalar)) continue;
    address.stride = *stride;
    address.spacing = binding.spacing;
    position = position.split(var).second + *stride * Polynomial::atom(binding.first_lane);
  }
  address.pointer = t.selector.add_offset(t, base, group_terms(t, position));
  const int64_t multiple =
      is_external(tensor) ? 1 : t.scope.multiple_of(position.to_expr(t.context));
  address.alignment = std::min<int64_t>(multiple * size_of(tensor->type), 16);
  return address;
}

int lanes_in(const Translation& t, Expr offset) {
  int lanes = 1;
  for (const Expr var : offset->vars)
    lanes = std::max(lanes, t.b.lanes_of(t.scope.lookup(var).value));
  return lanes;
}

Value stride_value(Translation& t, const Address& address, int lanes) {
  const auto [stride, type] = typed_stride(t, address, lanes);
  return t.value(stride, type);
}

Value lane_addresses(Translation& t, const Address& address, int lanes) {
  if (address.stride == Polynomial()) return t.b.splat(address.pointer, lanes);
  const auto [stride, type] = typed_stride(t, address, lanes);
  const Value steps = lane_steps(t.b, type, lanes, address.spacing);
  return t.b.offset(address.pointer, t.b.op(Mul, {steps, t.value(stride, type)}));
}

Value table_entry(Translation& t, const Tensor* list, Expr item, int64_t column) {
  Builder& b = t.b;
  const Value table = b.argument(
      {.kind = Parameter::Kind::Address, .tensor = list, .type = {DType::Int64, 1, true}});
  // The row is kept within the table whatever has become of the item's clamp, and in lanes that are
  // masked off too.
  const Value row = t.value(item, DType::Int64);
  const Value safe = b.select(b.op(ULt, {row, t.value(list->shape[0], DType::Int64)}), row,
                              b.constant_like(row, 0));
  const Value pointer =
      b.offset(b.offset(table, column), b.op(Mul, safe, ItemColumn::count(list->rank() - 1)));
  return b.load(pointer, b.lanes_of(safe), {}, 8, {});
}

}  // namespace detfuse::codegen
