#pragma once

#include "csrc/core/builder.h"

namespace detfuse::detail {

/// The items of a list, end to end along their first axis.
struct Rows {
  Source joined;
  /// For each row, the number of the item that it came from.
  Source owner;
};
/// The items must have an axis. Their other sizes are required to agree. It is defined beside
/// `cat`.
Rows join_rows(Builder& b, const List& list);

}  // namespace detfuse::detail
