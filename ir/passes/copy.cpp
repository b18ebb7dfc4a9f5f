#include "ir/passes/copy.h"

#include "ir/core/rewrite.h"
#include "ir/core/surrogate.h"

namespace detfuse::ir {
namespace {

/// Which tensors to keep, by id. A count stays if its tensor does.
using Kept = std::vector<bool>;

enum class Surrogates : uint8_t { Keep, Drop };

std::optional<size_t> count_number(Expr e) {
  if (!e.is(Op::Symbol)) return std::nullopt;
  const SymbolRef symbol = SymbolRef::unpack(e->imm);
  if (symbol.field != SymbolRef::Field::Count) return std::nullopt;
  return symbol.parameter;
}

/// Calls `visit` with a reference to each of the tensor's expressions.
template <class TensorType, class Visit>
void each_expression(TensorType& tensor, Visit visit) {
  for (auto* exprs : {&tensor.shape, &tensor.least, &tensor.most, &tensor.axes, &tensor.operands}) {
    for (auto& e : *exprs) {
      if (e) visit(e);
    }
  }
  if (tensor.rows) visit(tensor.rows);
  if (tensor.body) visit(tensor.body);
}

class Liveness {
 public:
  Liveness(const Program& program, Surrogates surrogates)
      : program_(program), surrogates_(surrogates), kept_(program.context->tensor_count()) {
    for (uint32_t id = 0; id < kept_.size(); ++id) {
      if (!program.unchecked.contains(id)) keep(program.context->tensor(id));
    }
    for (const Tensor* output : program.outputs) keep(output);
    for (const Parameter& parameter : program.parameters) keep(parameter.tensor);
    for (const Requirement& requirement : program.requirements) {
      visit(requirement.condition);
      for (const Expr value : requirement.message.values) visit(value);
    }
    for (const Check& check : program.checks) {
      for (const Expr e : check.axes) visit(e);
      for (const Expr e : {check.ok, check.value, check.size}) visit(e);
    }
  }

  Kept run() {
    while (!pending_.empty() || !definitions_.empty()) {
      if (!definitions_.empty()) {
        visit(definitions_.pop_back_val());
        continue;
      }
      const Tensor& tensor = *pending_.pop_back_val();
      each_expression(tensor, [this](Expr e) { visit(e); });
      for (const Tensor* item : tensor.items) keep(item);
      const auto rule = program_.surrogates.find(tensor.id);
      if (surrogates_ == Surrogates::Keep && rule != program_.surrogates.end()) keep(rule->second);
      for (const Count& count : program_.counts) {
        if (count.tensor == &tensor) visit(count.capacity);
      }
    }
    return std::move(kept_);
  }

 private:
  void keep(const Tensor* tensor) {
    if (tensor == nullptr || kept_[tensor->id]) return;
    kept_[tensor->id] = true;
    pending_.push_back(tensor);
  }

  void visit(Expr e) {
    if (!seen_.insert(e).second) return;
    if (surrogates_ == Surrogates::Drop && has_surrogate(*e.get())) return visit(e[1]);
    keep(e->tensor);
    if (const Expr definition = definition_of(*e.get())) definitions_.push_back(definition);
    if (const auto number = count_number(e)) keep(program_.counts[*number].tensor);
    for (const Expr operand : e->operands) visit(operand);
  }

  const Program& program_;
  const Surrogates surrogates_;
  Kept kept_;
  llvm::SmallVector<const Tensor*> pending_;
  Exprs definitions_;
  llvm::DenseSet<Expr> seen_;
};

Program copy_some(const Program& program, const Kept& kept, Surrogates surrogates,
                  llvm::ArrayRef<std::pair<Expr, Expr>> symbols) {
  Program result;
  result.name = program.name;
  std::vector<const Tensor*> twins(kept.size());
  const auto twin = [&](const Tensor* tensor) { return tensor ? twins[tensor->id] : nullptr; };
  std::vector<size_t> count_numbers;
  size_t counts = 0;
  for (const Count& count : program.counts) {
    count_numbers.push_back(counts);
    counts += kept[count.tensor->id] ? 1 : 0;
  }

  // By name, since a symbol may come from another context.
  llvm::DenseMap<int64_t, Expr> values;
  for (const auto& [symbol, value] : symbols) values.try_emplace(symbol->imm, value);
  Rewriter rewrite(*result.context, [&](Expr e, Rewriter& self) {
    if (surrogates == Surrogates::Drop && has_surrogate(*e.get())) return self(e[1]);
    if (e->tensor != nullptr) {
      const Expr made =
          result.context->make(e->op, e->type, self(e->operands), e->imm, twin(e->tensor));
      if (const Origin origin = program.load_origins.lookup(e)) result.load_origins[made] = origin;
      return made;
    }
    if (!e.is(Op::Symbol)) return Expr();
    if (const Expr definition = definition_of(*e.get()))
      return result.context->named(self(definition));
    if (const Expr value = values.lookup(e->imm)) return self(value);
    const auto number = count_number(e);
    return number ? result.count_symbol(count_numbers[*number]) : Expr();
  });
  const auto update = [&](Expr& e) { e = rewrite(e); };

  for (uint32_t id = 0; id < kept.size(); ++id) {
    if (!kept[id]) continue;
    Tensor tensor = *program.context->tensor(id);
    each_expression(tensor, update);
    for (const Tensor*& item : tensor.items) item = twin(item);
    twins[id] = result.context->add(std::move(tensor));
    if (program.unchecked.contains(id)) result.unchecked.insert(twins[id]->id);
  }
  for (const auto& [id, surrogate] : program.surrogates) {
    if (kept[id] && surrogates == Surrogates::Keep)
      result.surrogates[twins[id]->id] = twin(surrogate);
  }
  for (const Parameter& parameter : program.parameters) {
    result.parameters.push_back({parameter.name, twin(parameter.tensor), parameter.type});
  }
  for (Requirement requirement : program.requirements) {
    update(requirement.condition);
    if (requirement.condition.equals(1)) continue;
    llvm::for_each(requirement.message.values, update);
    result.requirements.push_back(std::move(requirement));
  }
  for (const auto& [symbol, value] : program.bindings) {
    if (values.count(symbol->imm) == 0)
      result.bindings.emplace_back(rewrite(symbol), rewrite(value));
  }
  for (const Count& count : program.counts) {
    if (kept[count.tensor->id]) {
      result.counts.push_back({twin(count.tensor), rewrite(count.capacity)});
    }
  }
  for (Check check : program.checks) {
    llvm::for_each(check.axes, update);
    for (Expr* e : {&check.ok, &check.value, &check.size}) update(*e);
    // Its place in program order is a count of tensors, which are numbered anew.
    check.order = std::count(kept.begin(), kept.begin() + check.order, true);
    result.checks.push_back(std::move(check));
  }
  for (const Tensor* output : program.outputs) result.outputs.push_back(twin(output));
  return result;
}

}  // namespace

Program copy(const Program& program, llvm::ArrayRef<std::pair<Expr, Expr>> symbols) {
  return copy_some(program, Kept(program.context->tensor_count(), true), Surrogates::Keep, symbols);
}

Program prune(const Program& program) {
  return copy_some(program, Liveness(program, Surrogates::Keep).run(), Surrogates::Keep, {});
}

Program without_surrogates(const Program& program) {
  return copy_some(program, Liveness(program, Surrogates::Drop).run(), Surrogates::Drop, {});
}

}  // namespace detfuse::ir
