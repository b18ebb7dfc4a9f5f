#include "ir/analysis/verifier.h"

#include "ir/core/printer.h"
#include "ir/core/rewrite.h"
#include "ir/support/error.h"

namespace detfuse::ir {
namespace {

bool all_of_type(llvm::ArrayRef<Expr> operands, DType type) {
  return llvm::all_of(operands, [type](Expr e) { return e->type == type; });
}

bool legal_access(Expr e) {
  const Access access(e);
  const size_t indices = e.is(Op::Load) ? e->tensor->rank() : e->tensor->is_list() ? 2 : 1;
  return access.indices.size() == indices && all_of_type(access.indices, DType::Int64) &&
         access.mask->type == DType::Bool && access.fill->type == e->type &&
         e->type == e->tensor->type;
}

bool legal_bitcast(DType from, DType to) {
  if (is_float(from) == is_float(to)) return false;
  if (is_float(to)) std::swap(from, to);
  return to == (from == DType::Float64 ? DType::Int64 : DType::Int32);
}

bool legal_fold(Expr e) {
  const FoldParts fold(e);
  for (size_t i = 0; i < fold.carries.size(); ++i) {
    const Expr carry = fold.carries[i];
    if (!carry.is(Op::Carry) || carry[0] != fold.var || fold.inits[i].uses(fold.var) ||
        !all_of_type({fold.inits[i], fold.nexts[i]}, carry->type)) {
      return false;
    }
  }
  return fold.var.is(Op::Var) && e->operands.size() % 3 == 1;
}

bool legal(Expr e) {
  const DType type = e->type;
  const auto takes = [&](size_t count) {
    return e->operands.size() == count && all_of_type(e->operands, type) && !is_half(type);
  };
  const bool number = type != DType::Bool;
  switch (e->op) {
    case Op::Const: return e->operands.empty();
    case Op::Symbol: return type == DType::Int64 || type == DType::Float64;
    case Op::Var: return takes(2) && type == DType::Int64;
    case Op::Carry: return e[0].is(Op::Var);
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Div:
    case Op::Min:
    case Op::Max: return takes(2) && number;
    case Op::Mod:
    case Op::Shl:
    case Op::Shr: return takes(2) && is_integer(type);
    case Op::And:
    case Op::Or:
    case Op::Xor: return takes(2) && !is_float(type);
    case Op::Not: return takes(1) && !is_float(type);
    case Op::Neg:
    case Op::Abs: return takes(1) && number;
    case Op::Floor:
    case Op::Ceil:
    case Op::Round:
    case Op::Trunc:
    case Op::Sqrt: return takes(1) && is_float(type);
    case Op::Fma: return takes(3) && is_float(type);
    case Op::Math:
      return takes(static_cast<MathFn>(e->imm) >= MathFn::Atan2 ? 2 : 1) && is_float(type);
    case Op::Eq:
    case Op::Ne:
    case Op::Lt:
    case Op::Le: return !number && e[0]->type == e[1]->type && !is_half(e[0]->type);
    case Op::Select: return e[0]->type == DType::Bool && all_of_type({e[1], e[2]}, type);
    case Op::Cast: return e->operands.size() == 1;
    case Op::Bitcast: return legal_bitcast(e[0]->type, type);
    case Op::Load:
    case Op::Read: return legal_access(e);
    case Op::Item: return takes(3) && e->tensor->kind == Tensor::Kind::InputList;
    case Op::Reduce:
      return e[0].is(Op::Var) && llvm::none_of(terms_of(e), [](const Term& term) {
               return is_half(term.value->type) ||
                      (term.combiner == Combiner::Sum && term.value->type == DType::Bool);
             });
    case Op::Fold: return legal_fold(e);
    case Op::Result: return e[0].is(Op::Reduce) || e[0].is(Op::Fold);
  }
  return false;
}

bool legal_loops(const Tensor& scatter) {
  const ScatterParts parts(scatter);
  if (parts.rows) return scatter.operands.size() == scatter.rank() + 3 && parts.rows->vars.empty();
  return parts.loops.empty() || (scatter.combiner == Combiner::Sum && is_float(scatter.type));
}

bool legal_stage(const Tensor& tensor) {
  const llvm::ArrayRef<Expr> operands = tensor.operands;
  const Exprs& axes = tensor.axes;
  if (llvm::any_of(operands, [](Expr e) { return is_half(e->type); })) return false;
  const bool combines =
      !is_arg(tensor.combiner) && (tensor.combiner != Combiner::Sum || tensor.type != DType::Bool);
  switch (tensor.kind) {
    case Tensor::Kind::Scatter:
      return combines && operands.size() >= tensor.rank() + 2 && operands[1]->type == DType::Bool &&
             all_of_type(operands.drop_front(2), DType::Int64) && legal_loops(tensor);
    case Tensor::Kind::Sort: return !axes.empty();
    case Tensor::Kind::Scan: return combines && !axes.empty();
    case Tensor::Kind::Suppress:
      return axes.size() >= 2 && axes.end()[-2][1] == axes.back()[1] && operands.size() % 2 == 0 &&
             all_of_type(operands.take_front(2), DType::Bool) &&
             llvm::none_of(operands.drop_front(), [&](Expr e) { return e.uses(axes.end()[-2]); });
    case Tensor::Kind::Input:
    case Tensor::Kind::InputList:
    case Tensor::Kind::Choice:
    case Tensor::Kind::Map:
    case Tensor::Kind::Buffer: break;
  }
  return operands.empty();
}

/// `roots` may use `axes`, and the tensors with ids below `first_unready`.
void verify_scope(const std::string& owner, llvm::ArrayRef<Expr> axes, llvm::ArrayRef<Expr> roots,
                  uint32_t first_unready, llvm::ArrayRef<Expr> loops = {}) {
  const auto fail = [&](const char* what, Expr e) {
    internal_error(owner + " has " + what + ":\n" + to_string(e));
  };
  for (const Expr axis : axes) {
    if (!axis.is(Op::Var) || !axis[0].equals(0) || !axis[1]->uniform) fail("a bad axis", axis);
  }
  for (const Expr root : roots) {
    for (const Expr var : root->vars) {
      if (!llvm::is_contained(axes, var) && !llvm::is_contained(loops, var))
        fail("an unbound index", var);
    }
  }
  for (const Expr e : nodes_of(roots)) {
    if (!legal(e)) fail("an illegal node", e);
    if (e->tensor != nullptr && e->tensor->id >= first_unready) fail("a read of a later tensor", e);
  }
}

}  // namespace

bool is_legal(Expr node) { return legal(node); }

void verify(const Program& program) {
  const uint32_t count = program.context->tensor_count();
  for (uint32_t id = 0; id < count; ++id) {
    const Tensor& tensor = *program.context->tensor(id);
    ensure(legal_stage(tensor), "a stage has operands that do not suit it");
    if (tensor.is_stage()) {
      const bool scatters = tensor.kind == Tensor::Kind::Scatter;
      verify_scope(tensor.name, tensor.axes, tensor.expressions(), id,
                   scatters ? ScatterParts(tensor).loops : llvm::ArrayRef<Expr>());
    }
    for (const Tensor* item : tensor.items) {
      ensure(!item->is_list() && item->type == tensor.type && item->rank() + 1 == tensor.rank(),
             "the items of a choice differ");
    }
  }
  for (const Check& check : program.checks) {
    verify_scope("a check", check.axes, {check.ok, check.value, check.size}, count);
    ensure(check.ok->type == DType::Bool && check.size->type == DType::Int64, "a mistyped check");
  }
  for (const Requirement& requirement : program.requirements) {
    ensure(requirement.condition->uniform && requirement.condition->type == DType::Bool,
           "a requirement that the host cannot test");
  }
  llvm::DenseSet<const Tensor*> outputs;
  for (const Tensor* output : program.outputs) {
    ensure(output->kind == Tensor::Kind::Map && outputs.insert(output).second,
           "outputs must be distinct Maps");
  }
}

}  // namespace detfuse::ir
