#pragma once

#include "csrc/core/builder.h"

/// Concatenation, for `cat` and `stack` and for the ops that take a list of boxes or points.
namespace detfuse::detail {

/// The items of a list, end to end along their first axis.
struct JoinedRows {
  Source joined;
  /// For each row, the number of the item that it came from.
  Source owner;
};
/// The items must have an axis. Their other sizes are required to agree.
JoinedRows join_rows(Builder& b, const List& list);
/// The same for the InputList behind a list argument.
JoinedRows join_argument(Builder& b, const ir::Tensor* list);

/// `parts` end to end along `axis`. Their other sizes must already be required to agree.
Source concatenate(Builder& b, llvm::ArrayRef<Source> parts, size_t axis);

/// Requires equal sizes on all axes but `except`.
void require_alike(Builder& b, llvm::ArrayRef<Source> parts, std::optional<size_t> except);
/// The same for the items of a list argument, from axis `first` on.
void require_alike(Builder& b, const ir::Tensor* list, size_t first);

}  // namespace detfuse::detail
