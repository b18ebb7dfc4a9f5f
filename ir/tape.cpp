#include "ir/tape.h"

#include "ir/error.h"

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
  if (const auto found = slots_.find(e); found != slots_.end()) return found->second;
  ensure(e->uniform, "the host cannot evaluate an expression");
  Step step{e->op, e->type, e->type, 0, {}, e->imm};
  for (const Expr operand : e->operands) step.operands[step.arity++] = add(operand);
  if (step.arity > 0) step.from = e[0]->type;
  steps_.push_back(step);
  return slots_[e] = static_cast<Slot>(steps_.size() - 1);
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
