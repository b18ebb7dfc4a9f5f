#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

#include <array>
#include <vector>

#include "ir/core/tensor.h"

/// The arithmetic on sizes that the host does at each call, for shapes, buffer offsets and grids. A
/// tape is a straight-line program over numbered slots. It has nothing to do with gradients.
///
///     before: H * W and H * W + 255
///     after:  s0 = H;  s1 = W;  s2 = s0 * s1;  s3 = 255;  s4 = s2 + s3
namespace detfuse::ir {

/// Uniform expressions, flattened for the host to evaluate at each call. Running a tape needs no
/// Context, and many threads may do so at once.
class Tape {
 public:
  using Slot = uint32_t;
  using Symbols = llvm::function_ref<Number(SymbolRef)>;

  /// Where `run` leaves the value of `e`.
  Slot add(Expr e);
  size_t size() const { return steps_.size(); }
  /// Fills `values`, which has `size()` entries. Size arithmetic must not wrap, so an int64 sum or
  /// product that overflows throws ShapeError.
  void run(Symbols symbols, Number* values) const;

 private:
  struct Step {
    Op op;
    DType type;
    DType from;
    uint8_t arity;
    std::array<Slot, 3> operands;
    int64_t imm;
  };
  /// A step for `e`, whose operands have slots.
  Slot append(Expr e);

  std::vector<Step> steps_;
  llvm::DenseMap<Expr, Slot> slots_;
};

/// The value of one uniform expression.
Number evaluate(Expr e, Tape::Symbols symbols);

}  // namespace detfuse::ir
