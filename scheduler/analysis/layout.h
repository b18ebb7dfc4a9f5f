#pragma once

#include <llvm/ADT/DenseMap.h>

#include <optional>

#include "ir/analysis/polynomial.h"
#include "ir/analysis/prover.h"

namespace detfuse::scheduler {

/// The class of an array's strides that kernels are specialised for.
struct Layout {
  /// For an array without gaps, its axes from outermost to innermost. Empty if it has gaps or
  /// overlaps, in which case strides are passed at each call.
  llvm::SmallVector<uint8_t, 8> order;
  /// An axis whose stride is 1; -1 if there is none.
  int unit_axis = -1;
  /// The innermost axis of `order` is padded to a multiple of this many elements.
  int padding = 1;

  static Layout row_major(size_t rank);
  bool operator==(const Layout&) const = default;
};

/// Where the elements of each tensor lie. Tensors are row-major unless `set` otherwise.
class Layouts {
 public:
  /// For an InputList, `layout` is that of every item.
  void set(const ir::Tensor* tensor, Layout layout) { layouts_[tensor] = std::move(layout); }

  /// How many elements a Map or a Buffer takes, padding included.
  ir::Expr capacity(ir::Context& context, const ir::Tensor* tensor) const;
  /// The position of an element from the start of its tensor, or of its item in a list.
  ir::Polynomial offset(const ir::Tensor* tensor, llvm::ArrayRef<ir::Expr> indices) const;
  /// How far a Load moves for each step of `var`, if that is a constant.
  std::optional<int64_t> step(ir::Expr load, ir::Expr var) const;

  /// Makes `exprs` safe by `ir::guard_loads`, and turns each Load, which has an index for each
  /// axis, into a Read, which has one offset. So `x[i, j]` becomes `read(x, i * columns + j)`.
  ir::Exprs flatten(llvm::ArrayRef<ir::Expr> exprs, const ir::Prover& facts) const;

 private:
  Layout layout_of(const ir::Tensor* tensor) const;
  ir::Expr stride(ir::Context& context, const ir::Tensor* tensor, size_t axis, ir::Expr item) const;

  llvm::DenseMap<const ir::Tensor*, Layout> layouts_;
};

/// An offset as a polynomial in which sums of sizes stay whole.
ir::Polynomial address_polynomial(ir::Expr offset);

/// The factor of `var` in `offset`, if `var` occurs nowhere else in it.
std::optional<ir::Polynomial> stride_along(const ir::Polynomial& offset, ir::Expr var);

/// The same, if it is a constant.
std::optional<int64_t> step_of(ir::Expr offset, ir::Expr var);

/// The offset operand of a Read.
inline ir::Expr offset_of(ir::Expr read) { return ir::Access(read).indices.back(); }

/// The item operand of a Read from a list; null for any other.
inline ir::Expr item_of(ir::Expr read) { return read->tensor->is_list() ? read[0] : ir::Expr(); }

/// A Read of a tensor that is not a list. It is 0 where the mask, if given, fails.
ir::Expr read(const ir::Tensor* tensor, ir::Expr offset, ir::Expr mask = {});

/// Where an item of a Scatter goes: whether it is stored at all, and if so its row-major position.
struct Destination {
  ir::Expr lands;
  ir::Expr position;
};
Destination destination_of(ir::Expr mask, llvm::ArrayRef<ir::Expr> indices,
                           llvm::ArrayRef<ir::Expr> shape);

}  // namespace detfuse::scheduler
