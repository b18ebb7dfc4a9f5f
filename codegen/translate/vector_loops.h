#pragma once

#include "codegen/translate/translation.h"

namespace detfuse::codegen {

/// How a loop gives the values of its Var to lanes.
struct VectorLoop {
  /// What an iteration does if its lanes would pass the loop's end.
  enum class Tail : uint8_t {
    None,      ///< That cannot happen.
    Masked,    ///< It runs with those lanes masked off.
    Narrower,  ///< It becomes a loop of masked iterations of `tail_lanes`.
    Halves,    ///< It becomes a loop over its halves, each with a Narrower tail.
    Groups,    ///< It becomes a loop over its spaced groups, each with a Narrower tail.
  };

  ir::Expr var;
  Value end;
  int lanes = 1;
  /// A power of two that divides the first lane of every iteration.
  int64_t multiple = 1;
  Tail tail = Tail::None;
  /// As in a scheduler::Loop.
  int tail_lanes = 0;
  int spacing = 0;
  /// Tests `var < size` that an iteration must also pass in every lane to count as full. A full
  /// iteration then need not make them.
  llvm::ArrayRef<ir::Expr> guards;
  /// Tests that must have one answer in all the lanes of a full iteration: see `seams_of`.
  llvm::ArrayRef<ir::Expr> seams;
  /// If set, an iteration is full only if this holds too. The tail is then Masked.
  Value condition;
};

/// Binds the loop's Var to its lanes from `first`. If `masked`, they may pass the loop's end.
void bind_lanes(Translation& t, const VectorLoop& loop, Value first, bool masked);

/// Translates one iteration, whose first lane is `first`. It calls `body` with the Var bound, once
/// for full iterations and once for each form of the tail.
///
///     if first + 8 <= end:  body, with i = first + iota
///     else:                 body, with i = first + iota in the lanes where iota < end - first
void translate_iteration(Translation& t, const VectorLoop& loop, Value first,
                         llvm::function_ref<void()> body);

/// How far each lane is from the first.
Value lane_steps(Builder& b, DType type, int lanes, int spacing);

}  // namespace detfuse::codegen
