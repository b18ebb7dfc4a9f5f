#pragma once

#include <map>

#include "codegen/loop_ir/builder.h"
#include "scheduler/kernel/kernel.h"

namespace detfuse::codegen {

class Accumulators;
struct ReadAccess;
struct Translation;

/// The terms of an offset in elements.
struct OffsetTerms {
  /// The sums of the scalar terms, by the depth at which they are known.
  std::map<Depth, ir::Expr> scalars;
  /// The sum of those that differ between lanes, which may be 0.
  ir::Expr vector;
  int64_t constant = 0;
};

/// Instruction selection: the choices that a back end makes while one kernel is translated. Each
/// needs the kernel's expressions or its schedule, which the loop IR no longer has. All else that
/// a back end does in its own way is a pass.
class Selector {
 public:
  virtual ~Selector() = default;

  /// Binds the kernel's block and thread, and calls `body` where a block's work belongs.
  virtual void enter_kernel(Translation& t, llvm::function_ref<void()> body) = 0;
  /// The value of `e`, if the back end has a better way than the usual one; else null.
  virtual Value select_value(Translation& t, ir::Expr e) = 0;
  /// The same for the elements that a Read loads.
  virtual Value select_load(Translation& t, const ReadAccess& read) = 0;
  /// Adds an offset to a pointer, in the steps that cost the machine least.
  virtual Value add_offset(Translation& t, Value pointer, const OffsetTerms& terms) = 0;

  /// How many lanes at a time the ragged end of a loop takes; 0 for all, under a mask.
  virtual int tail_lanes(const scheduler::Loop& loop) const { return loop.tail_lanes; }
  /// A condition to branch on around the loop over `var`, which is empty without it; or null.
  virtual ir::Expr loop_guard(ir::Expr /*var*/) const { return {}; }
  /// Whether a Reduce that no threads share has constant bounds, and is better without its loop.
  virtual bool writes_out(ir::Expr /*reduce*/) const { return false; }
  /// Whether a comparison takes so long to steer a select that no loop should carry its result.
  virtual bool has_slow_comparisons() const { return false; }
  /// A term of a reduction as a value, and a condition without which it is skipped; or null.
  struct GuardedTerm {
    ir::Expr value;
    ir::Expr condition;
  };
  virtual GuardedTerm split_term(ir::Term term) const { return {term.value, {}}; }

  // Only a back end with several threads in a block is asked for these.

  /// Translates a statement by which threads work together, such as a Barrier or an Atomic.
  virtual void translate_cooperation(Translation& t, const scheduler::Statement& statement) = 0;
  /// Combines the results of the threads that share a reduction, and gives each of them the total.
  virtual void combine_threads(Translation& t, Accumulators& accumulators) = 0;
};

}  // namespace detfuse::codegen
