#pragma once

#include "codegen/analysis/index_types.h"
#include "codegen/analysis/memory_uses.h"
#include "codegen/loop_ir/builder.h"

namespace detfuse::codegen {

/// The most that `Scope::multiple_of` gives.
inline constexpr int64_t kAnyMultiple = 256;

/// What a Var stands for in the current region.
struct Binding {
  Value value;
  /// The lanes in which it is within its range; null for all.
  Value valid;
  /// The most lanes that what depends on it may have.
  int lanes = 1;
  /// A power of two that divides it, if it is a scalar.
  int64_t multiple = 1;
  /// If it is the index of a vector loop: a scalar Var for its first lane, and the loop's spacing.
  ir::Expr first_lane;
  int spacing = 0;
  Builder::RegionId region = Builder::kNoRegion;
};

/// The symbol table of a translation: the value that each Var is bound to, and the values of the
/// expressions that have been translated, for as long as those can be used.
class Scope {
 public:
  Scope(Builder& b, IndexTypes& types, const MemoryUses& uses)
      : b_(b), types_(types), uses_(uses) {}

  /// Binds `var` in the current region. The result holds until the next call.
  Binding& bind(ir::Expr var, Value value, int64_t multiple = 1);
  /// That of a Var which has been bound. It holds until the next `bind`.
  Binding& binding(ir::Expr var);
  /// That of any expression. Its value is null unless that is a Var which has been bound.
  Binding lookup(ir::Expr e) const { return bindings_.lookup(e); }
  /// Whether `var` is bound in a region that is still open.
  bool is_bound(ir::Expr var) const;

  /// The outermost region in which `e` can be evaluated.
  Depth depth_of(ir::Expr e) const;
  /// The lanes in which all the Vars of `exprs` are in range; null for all.
  Value valid_lanes(llvm::ArrayRef<ir::Expr> exprs);
  /// A power of two that divides the scalar `e`.
  int64_t multiple_of(ir::Expr e) const;

  /// Keeps the values of `e`: one, or for a Reduce or a Fold all its results.
  void remember(ir::Expr e, Values values);
  /// Null if `e` is new, if its region has closed, or if it is pinned and its epoch has ended.
  const Values* recall(ir::Expr e) const;

  /// An epoch ends wherever a mutable tensor may change.
  void end_epoch() { ++epoch_; }
  int epoch_of(const ir::Tensor* tensor) const { return uses_.is_mutable(tensor) ? epoch_ : 0; }

  /// That of the statement which is being translated. What is pinned goes no further out.
  Depth statement_depth() const { return statement_depth_; }
  void with_statement_depth(Depth depth, llvm::function_ref<void()> action);

 private:
  struct Known {
    Values values;
    Depth depth = 0;
    Builder::RegionId region = Builder::kNoRegion;
    int epoch = 0;
  };

  Builder& b_;
  IndexTypes& types_;
  const MemoryUses& uses_;
  llvm::DenseMap<ir::Expr, Binding> bindings_;
  llvm::DenseMap<ir::Expr, Known> known_;
  int epoch_ = 0;
  Depth statement_depth_ = 0;
};

}  // namespace detfuse::codegen
