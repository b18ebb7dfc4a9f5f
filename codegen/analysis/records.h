#pragma once

#include <llvm/ADT/DenseMap.h>

#include <set>

#include "ir/core/expr.h"

namespace detfuse::codegen {

/// Neighbouring elements that a kernel reads under one mask, and which of them one Read is.
struct Record {
  /// That of the first field.
  ir::Expr offset;
  int fields = 1;
  int field = 0;
};

/// Finds the Reads of a kernel whose offsets differ only by small constants, so that one access
/// can fetch them all. `box[4 * i + 2]` is field 2 of 4 if the kernel reads the other three too.
class Records {
 public:
  /// `nodes` are all those of the kernel's expressions.
  explicit Records(llvm::ArrayRef<ir::Expr> nodes);

  /// A Read with no neighbours, or with too many, is a record of one field.
  Record record_of(ir::Expr read) const;

  /// What the Reads of a record have in common: a Read with no constant in its offset.
  static ir::Expr stem_of(ir::Expr read);
  /// Those of all the kernel's Reads, in no order.
  auto stems() const { return llvm::make_first_range(constants_); }

 private:
  /// For each stem, the constants that Reads add to its offset.
  llvm::DenseMap<ir::Expr, std::set<int64_t>> constants_;
};

}  // namespace detfuse::codegen
