#include "codegen/translate/scope.h"

#include "ir/support/error.h"

namespace detfuse::codegen {

using namespace ir;

Binding& Scope::bind(Expr var, Value value, int64_t multiple) {
  types_.assume_no_wrap(var);
  value = b_.convert(value, types_.storage_type(var));
  // A Read is safe only where its Vars are in range, so it must not leave this region.
  if (b_.depth_of(value) != b_.depth()) value = b_.append(Opcode::Copy, b_.type_of(value), {value});
  return bindings_[var] = {.value = value,
                           .lanes = b_.lanes_of(value),
                           .multiple = multiple,
                           .region = b_.open_region(b_.depth())};
}

Binding& Scope::binding(Expr var) {
  const auto found = bindings_.find(var);
  ensure(found != bindings_.end(), "an index is not bound");
  return found->second;
}

bool Scope::is_bound(Expr var) const {
  const Binding binding = lookup(var);
  return binding.value && b_.open_region(b_.depth_of(binding.value)) == binding.region;
}

Depth Scope::depth_of(Expr e) const {
  Depth depth = uses_.is_pinned(e) ? statement_depth_ : 0;
  for (const Expr var : e->vars) {
    const Value value = lookup(var).value;
    ensure(static_cast<bool>(value), "an index is not bound");
    depth = std::max(depth, b_.depth_of(value));
  }
  return depth;
}

Value Scope::valid_lanes(llvm::ArrayRef<Expr> exprs) {
  Values masks;
  for (const Expr e : exprs) {
    for (const Expr var : e->vars) {
      const Value valid = lookup(var).valid;
      if (valid && !llvm::is_contained(masks, valid)) masks.push_back(valid);
    }
  }
  Value all;
  for (const Value mask : masks) all = b_.and_masks(all, mask);
  return all;
}

int64_t Scope::multiple_of(Expr e) const {
  // A bound on the effort, since this does not remember what it has seen.
  int budget = 256;
  const auto find = [&](const auto& self, Expr part) -> int64_t {
    if (part.is(Op::Const))
      return part->imm % kAnyMultiple == 0 ? kAnyMultiple : part->imm & -part->imm;
    if (part.is(Op::Var)) return lookup(part).multiple;
    if (budget-- <= 0) return 1;
    if (part.is(Op::Neg)) return self(self, part[0]);
    if (part.is(Op::Mul)) return std::min(self(self, part[0]) * self(self, part[1]), kAnyMultiple);
    if (part.is(Op::Add) || part.is(Op::Sub) || part.is(Op::Min) || part.is(Op::Max) ||
        part.is(Op::Select)) {
      const auto sides = part->operands.take_back(2);
      return std::min(self(self, sides[0]), self(self, sides[1]));
    }
    return 1;
  };
  return find(find, e);
}

void Scope::remember(Expr e, Values values) {
  Depth depth = depth_of(e);
  for (const Value value : values) depth = std::max(depth, b_.depth_of(value));
  known_[e] = {std::move(values), depth, b_.open_region(depth), epoch_};
}

const Values* Scope::recall(Expr e) const {
  const auto found = known_.find(e);
  if (found == known_.end()) return nullptr;
  const Known& known = found->second;
  const bool stale = known.epoch != epoch_ && uses_.is_pinned(e);
  return b_.open_region(known.depth) == known.region && !stale ? &known.values : nullptr;
}

void Scope::with_statement_depth(Depth depth, llvm::function_ref<void()> action) {
  const Depth outer = std::exchange(statement_depth_, depth);
  action();
  statement_depth_ = outer;
}

}  // namespace detfuse::codegen
