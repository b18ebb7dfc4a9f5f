#pragma once

#include "scheduler/common/backend.h"

/// How one thread takes a Scatter's items in order: by a loop for each of their axes, so that no
/// item has to work out its indices from its number.
namespace detfuse::scheduler::cpu {

/// Some of the values of an axis.
struct AxisRange {
  ir::Expr begin;
  ir::Expr end;
};

class ItemLoops {
 public:
  /// Gives the statements for an item that lands at these indices.
  using Visit = llvm::function_ref<Statements(llvm::ArrayRef<ir::Expr>)>;

  ItemLoops(const Group& group, const Setting& setting);

  /// Whether an axis of the result has an axis of the items for its index. A range of it is then
  /// reached by just that range of the items.
  bool passes_through(size_t axis) const;
  /// The first axis of the items that does not pass through, and may have several values; or null.
  ir::Expr first_free_axis() const;
  /// Uniform: into how many parts to cut that axis, each of which gets a table of its own. It
  /// decides the order of float sums, so it depends on sizes alone.
  ir::Expr parts() const;
  /// Uniform: elements enough for those tables. It never falls as a size grows.
  ir::Expr room_for_parts() const;

  /// Visits the items that land within `box`, which has a range for each axis of the result. If
  /// `part` is set, just those in that range of the first free axis. `on_miss` runs for the items
  /// that it meets and that do not land there.
  Statements within(llvm::ArrayRef<AxisRange> box, Visit visit, AxisRange part = {},
                    Statements on_miss = {}) const;
  /// Combines the item's value into an element of `table`.
  Store update(const ir::Tensor* table, ir::Expr offset) const;
  /// The combiner's identity.
  ir::Expr start() const;

 private:
  const Group& group_;
  int lanes_;
  /// With their Loads flattened.
  ir::Expr value_;
  ir::Expr mask_;
  ir::Exprs indices_;
};

}  // namespace detfuse::scheduler::cpu
