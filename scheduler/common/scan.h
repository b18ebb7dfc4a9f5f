#pragma once

#include "scheduler/common/backend.h"

/// The schedule of a Scan. One kernel finds the total of each tile, and a second scans each tile by
/// itself, starting from the totals before it.
///
///     before:  out[i] = sum(j <= i, x[j])
///     after:   totals[t] = sum(x in tile t);
///              out[i] = sum(totals before i's tile) + sum(x in i's tile, up to i)
///
/// Floats are added in float64, and in order: a result is a + (b + (c + ...)), where each term is
/// the sum, in order, of the earlier parts at one level, and a part's total is what its own last
/// element has from the levels below. So a sum of terms that are not negative never falls.
namespace detfuse::scheduler {

/// Makes the kernels. A back end supplies what a block does once its tile is in local memory.
class Scanner {
 public:
  virtual ~Scanner() = default;

  std::vector<Kernel> run();

 protected:
  /// A tile has `width` elements, and its block has `threads`, which load `lanes` at a time.
  Scanner(const Group& group, Setting& setting, int64_t width, int threads, int lanes);

  /// Both add statements to `kernel_`. `values` holds the terms of the block's tile.
  virtual void store_total(const ir::Tensor* values) = 0;
  virtual void scan_tile(const ir::Tensor* values) = 0;

  /// The combiner's identity.
  ir::Expr nothing() const;
  /// These combine the range [lo, hi) of some terms, of a table, and of the tiles' totals.
  ir::Expr over(ir::Expr lo, ir::Expr hi, llvm::function_ref<ir::Expr(ir::Expr)> term) const;
  ir::Expr over(const ir::Tensor* table, ir::Expr lo, ir::Expr hi) const;
  ir::Expr over_totals(ir::Expr lo, ir::Expr hi) const;
  /// The stores of the element at `x_`, and of the tile's total.
  Store result(ir::Expr value) const;
  Store total(ir::Expr value) const;
  const ir::Tensor* local(int64_t size) { return setting_.add_local(kernel_, type_, size); }
  void append(const Statements& statements) { llvm::append_range(kernel_.body, statements); }

  const Group& group_;
  Setting& setting_;
  ir::Context& context_;
  ir::Combiner combiner_;
  /// Whether it adds floats, and so must keep the order above.
  bool ordered_;
  /// That of all partial results.
  DType type_;
  /// The axis that is scanned.
  ir::Expr x_;
  ir::Expr zero_;
  Pieces tiles_;
  Kernel kernel_;

 private:
  ir::Expr value_at(ir::Expr position) const;
  Kernel short_kernel() const;
  Kernel totals_kernel() const;
  Kernel ordered_totals_kernel();
  Kernel tile_kernel();
  const ir::Tensor* start_tile();

  int64_t width_;
  int threads_;
  int lanes_;
  ir::Exprs grid_;
  const ir::Tensor* totals_ = nullptr;
};

}  // namespace detfuse::scheduler
