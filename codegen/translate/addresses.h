#pragma once

#include "codegen/translate/translation.h"
#include "ir/analysis/polynomial.h"

namespace detfuse::codegen {

/// Where the lanes of an access lie.
struct Address {
  /// The first lane's address if the lanes are evenly apart, and else that of every lane.
  Value pointer;
  /// How many elements apart they are in the first case. It is 0 in the second.
  ir::Polynomial stride;
  /// A power of two that divides the first address.
  int64_t alignment = 1;
  /// As in a scheduler::Loop, in strides.
  int spacing = 0;
};

/// Finds out whether the lanes of `offset` are evenly apart, and computes the pointer. `item` picks
/// the tensor from a list, and is null for any other.
///
///     x[w * y + 2 * i], with lanes along i    =>    pointer: x + w * y + 2 * i[0], stride: 2
Address address_of(Translation& t, const ir::Tensor* tensor, ir::Expr item, ir::Expr offset);

/// How many lanes an access at `offset` has.
int lanes_in(const Translation& t, ir::Expr offset);

/// The stride, in a type that holds the distance across all `lanes`.
Value stride_value(Translation& t, const Address& address, int lanes);

/// The address of every lane.
Value lane_addresses(Translation& t, const Address& address, int lanes);

/// One word of an item's row in the table of a list.
Value table_entry(Translation& t, const ir::Tensor* list, ir::Expr item, int64_t column);

}  // namespace detfuse::codegen
