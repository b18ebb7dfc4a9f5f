#include "ir/analysis/tape.h"

#include "ir/core/context.h"
#include "ir/support/error.h"

namespace detfuse::ir {
namespace {

int64_t exact(Op op, int64_t a, int64_t b) {
  int64_t result = 0;
  const bool overflowed = op == Op::Add   ? __builtin_add_overflow(a, b, &result)
                          : op == Op::Sub ? __builtin_sub_overflow(a, b, &result)
                                          : __builtin_mul_overflow(a, b, &result);
  if (overflowed) {
    const char* sign = op == Op::Add ? " + " : op == Op::Sub ? " - " : " * ";
    throw ShapeError("sizes overflow 64 bits: " + std::to_string(a) + sign + std::to_string(b));
  }
  return result;
}

}  // namespace

Tape::Slot Tape::add(Expr e) {
  ensure(e->uniform, "the host cannot evaluate an expression");
  // Without recursion, since a chain of named symbols has no limit.
  Exprs pending{e};
  while (!pending.empty()) {
    const Expr next = pending.back();
    if (slots_.count(next) > 0) {
      pending.pop_back();
      continue;
    }
    const Expr definition = definition_of(*next.get());
    const llvm::ArrayRef<Expr> parts =
        definition ? llvm::ArrayRef<Expr>(definition) : next->operands;
    const auto* missing = llvm::find_if(parts, [&](Expr part) { return slots_.count(part) == 0; });
    if (missing != parts.end()) {
      pending.push_back(*missing);
    } else {
      slots_.try_emplace(next, definition ? slots_.lookup(definition) : append(next));
    }
  }
  return slots_.lookup(e);
}

Tape::Slot Tape::append(Expr e) {
  Step step{e->op, e->type, e->type, 0, {}, e->imm};
  for (const Expr operand : e->operands) step.operands[step.arity++] = slots_.lookup(operand);
  if (step.arity > 0) step.from = e[0]->type;
  steps_.push_back(step);
  return static_cast<Slot>(steps_.size() - 1);
}

void Tape::run(Symbols symbols, Number* values) const {
  Number* result = values;
  for (const Step& step : steps_) {
    if (step.op == Op::Const) {
      *result = {step.imm};
    } else if (step.op == Op::Symbol) {
      *result = symbols(SymbolRef::unpack(step.imm));
    } else if (step.type == DType::Int64 && step.op <= Op::Mul) {
      *result = {exact(step.op, values[step.operands[0]].bits, values[step.operands[1]].bits)};
    } else {
      const std::array operands{values[step.operands[0]], values[step.operands[1]],
                                values[step.operands[2]]};
      *result = apply(step.op, step.type, step.from, step.imm, {operands.data(), step.arity});
    }
    ++result;
  }
}

Number evaluate(Expr e, Tape::Symbols symbols) {
  Tape tape;
  const Tape::Slot slot = tape.add(e);
  llvm::SmallVector<Number, 32> values(tape.size());
  tape.run(symbols, values.data());
  return values[slot];
}

}  // namespace detfuse::ir
