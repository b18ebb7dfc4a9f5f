#pragma once

#include "ir/core/program.h"
#include "ir/passes/relink.h"

namespace detfuse::scheduler {

/// How a call comes by its counts: the sizes that depend on data, such as how many boxes are kept.
enum class Counts : uint8_t {
  Read,    ///< The host reads each before it launches what depends on it.
  Kept,    ///< They stay on the device until the end, and tensors take their capacity.
  Padded,  ///< As Kept, and the host need not read them even then.
};

/// Whether every size has a capacity that the host knows. For Counts::Kept, outputs must also have
/// such sizes only on their first axis, so that the results are the starts of their buffers.
bool supports(const ir::Program& program, Counts counts);

/// Bounds on uniform expressions, which use no count themselves.
class Capacities {
 public:
  explicit Capacities(const ir::Program& program) : program_(program) {}
  /// The most that `size` can be; null if that is not known.
  ir::Expr operator()(ir::Expr size);

 private:
  /// No less than `e` if `upper`, else no greater; null if none is known.
  ir::Expr of(ir::Expr e, bool upper);
  ir::Expr derive(ir::Expr e, bool upper);

  const ir::Program& program_;
  llvm::DenseMap<ir::Expr, ir::Expr> known_[2];
};

/// Keeps counts on the device, so that the host need not wait for them. It remakes the stages so
/// that no count is a symbol any more: sizes become capacities, and expressions load the counts.
///
///     before:  y[i < n] = f(i), where the host reads n <= capacity
///     after:   y[i < capacity] = i < count[] ? f(i) : 0
///
/// Elements past a real size cost little and affect nothing. In `program`'s outputs they are -1 for
/// int64, and 0 for other types.
class CountKeeper {
 public:
  explicit CountKeeper(const ir::Program& program);
  const ir::Tensor* operator()(const ir::Tensor* tensor) const { return relink_(tensor); }

 private:
  ir::Expr rewrite(ir::Expr e, ir::Rewriter& self);
  void remake(const ir::Tensor& original, ir::Tensor& copy);

  const ir::Program& program_;
  Capacities capacity_of_;
  ir::Relinker relink_;
  llvm::DenseSet<ir::Expr> axes_;
};

}  // namespace detfuse::scheduler
