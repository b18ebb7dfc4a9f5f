#include "scheduler/fusion/verifier.h"

#include <llvm/ADT/DenseSet.h>

#include "ir/analysis/verifier.h"
#include "ir/core/printer.h"
#include "ir/core/rewrite.h"
#include "ir/support/error.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

using TensorSet = llvm::DenseSet<const Tensor*>;

[[noreturn]] void reject(const Group& group, const std::string& what) {
  internal_error("the group of " + label(*group.outputs[0]) + " " + what);
}

bool is_stored(const Tensor* tensor, const TensorSet& stored) {
  if (tensor->kind != Tensor::Kind::Choice)
    return tensor->parameter >= 0 || stored.contains(tensor);
  return llvm::all_of(tensor->items, [&](const Tensor* item) { return is_stored(item, stored); });
}

/// `values` may load `tiles`, besides what is `stored`.
void verify_values(const Group& group, llvm::ArrayRef<Expr> values, const TensorSet& stored,
                   llvm::ArrayRef<const Tensor*> tiles) {
  Exprs bound = group.axes;
  if (group.stage && group.stage->kind == Tensor::Kind::Scatter) {
    const ScatterParts first(values.take_front(group.stage->operands.size()), group.stage->rank());
    llvm::append_range(bound, first.loops);
  }
  for (const Expr value : values) {
    for (const Expr var : value->vars) {
      if (!llvm::is_contained(bound, var))
        reject(group, "has an unbound index:\n" + to_string(var));
    }
  }
  for (const Expr e : nodes_of(values)) {
    if (!is_legal(e) || e.is(Op::Read)) reject(group, "has an illegal node:\n" + to_string(e));
    if (e.is(Op::Load) && !is_stored(e->tensor, stored) && !llvm::is_contained(tiles, e->tensor))
      reject(group, "loads " + label(*e->tensor) + ", which no earlier group stores");
  }
}

void verify_outputs(const Group& group) {
  const size_t each = group.stage ? group.stage->operands.size() : 1;
  if (group.values.size() != each * group.outputs.size())
    reject(group, "has the wrong number of values");
  for (const Expr axis : group.axes) {
    if (!axis.is(Op::Var) || !axis[0].equals(0) || !axis[1]->uniform)
      reject(group, "has a bad axis");
  }
  if (group.stage) return;
  for (size_t i = 0; i < group.outputs.size(); ++i) {
    if (group.values[i]->type != group.outputs[i]->type ||
        group.indices.size() != group.outputs[i]->rank())
      reject(group, "has a value that does not suit its output");
  }
}

}  // namespace

void verify(llvm::ArrayRef<Group> groups) {
  TensorSet stored;
  for (const Group& group : groups) {
    ensure(!group.outputs.empty(), "a group has no outputs");
    verify_outputs(group);
    verify_values(group, group.values, stored, {});
    if (!group.tiles.empty()) verify_values(group, group.tiled_values, stored, group.tiles);
    for (const Tensor* output : group.outputs) {
      if (!stored.insert(output).second) reject(group, "stores " + label(*output) + " again");
    }
  }
}

}  // namespace detfuse::scheduler
