#pragma once

#include "codegen/analysis/records.h"
#include "codegen/translate/scope.h"
#include "codegen/translate/selector.h"
#include "scheduler/target/target.h"

namespace detfuse::codegen {

/// What the parts of this folder share while they translate one kernel. Expressions hold loads and
/// loops, and those hold expressions, so each part calls back through `value`.
struct Translation {
  Translation(const scheduler::Kernel& kernel, const Target& target, IndexWidth width,
              Selector& selector);
  Translation(const Translation&) = delete;

  /// The value of `e`, with elements of its storage type. It is translated only if it is not known.
  /// A uniform expression becomes a parameter, which the host evaluates.
  Value value(ir::Expr e);
  /// The same with elements of `type`, which for an int64 may have either width.
  Value value(ir::Expr e, DType type);

  const scheduler::Kernel& kernel;
  ir::Context& context;
  const Target& target;
  Selector& selector;
  /// The expressions that the kernel's statements evaluate, and all their nodes.
  const std::vector<ir::Expr> roots;
  const std::vector<ir::Expr> nodes;

  const MemoryUses uses;
  const Records records;
  IndexTypes types;
  Builder b;
  Scope scope;
  /// The address of each of the kernel's locals.
  llvm::DenseMap<const ir::Tensor*, Value> locals;
  /// Within a Held loop, a Var for each of its turns.
  ir::Exprs held_turns;
};

}  // namespace detfuse::codegen
