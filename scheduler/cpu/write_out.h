#pragma once

#include <functional>

#include "scheduler/common/backend.h"

/// How a block moves its results from local memory to a tensor. It writes whole cache lines where
/// it can. For a large tensor it uses nontemporal stores, which go past the cache and so need not
/// read those lines first.
namespace detfuse::scheduler::cpu {

/// Uniform: whether so little of `tensor` would stay in the cache that stores had better pass it
/// by.
ir::Expr outgrows_cache(const ir::Tensor* tensor, const Setting& setting);

/// Uniform: whether it is larger than the cache that a core has to itself.
ir::Expr outgrows_core(const ir::Tensor* tensor, const Setting& setting);

/// Copies `count` elements from `local[from]` on to `out[offset]` on, past the cache if
/// `nontemporal`.
Statements copy_out(const ir::Tensor* local, ir::Expr from, const ir::Tensor* out, ir::Expr offset,
                    ir::Expr count, ir::Expr nontemporal);

/// Rows of a local buffer, whose columns are runs of a tensor.
struct TransposedTile {
  /// Element (row, column) is at `start + row * pitch + column`. It has room for `most_rows` rows,
  /// a power of two, and for columns up to the next multiple of that or of a register.
  const ir::Tensor* local = nullptr;
  ir::Expr start;
  int64_t pitch = 0;
  int64_t most_rows = 0;
  ir::Expr rows;
  ir::Expr columns;
  /// The element goes to `offset + column * stride + row`.
  const ir::Tensor* out = nullptr;
  ir::Expr offset;
  ir::Expr stride;
  /// If set, it gives statements to run with each square, from its first row and column and its
  /// side.
  std::function<Statements(ir::Expr row, ir::Expr column, int side)> with_square;
};

/// Transposes squares of it in registers. It adds a local buffer to `kernel`, or uses
/// `columns_buffer` if that is set, and sets it.
Statement transpose_out(const TransposedTile& tile, const ir::Tensor*& columns_buffer,
                        Kernel& kernel, Setting& setting);

}  // namespace detfuse::scheduler::cpu
