#pragma once

#include "codegen/lower.h"
#include "runtime/backend.h"
#include "runtime/plan.h"
#include "runtime/variant.h"
#include "scheduler/schedule.h"

namespace detfuse::runtime {

/// A program, scheduled and printed for one target and variant, with all that the host works out
/// at a call as one tape. It never changes once it is built.
class Executable {
 public:
  /// What the tape gives for one call.
  using Values = llvm::ArrayRef<ir::Number>;
  using Kernels = std::span<const std::shared_ptr<const LoadedKernel>>;

  Executable(const ir::Program& program, const Variant& variant, const Target& target,
             codegen::IndexWidth width);

  const ir::Tape& tape() const { return tape_; }
  /// Whether a call's indices fit the width that this was built for.
  bool fits(Values values) const { return values[peak_].real() < codegen::peak_limit(width_); }
  /// Without repeats.
  const std::vector<KernelSource>& sources() const { return sources_; }

  Plan plan(Values values) const;

  /// Allocates the outputs. An impossible size is refused here, before anything is compiled.
  std::vector<Array> allocate(Values values, Device device, Stream stream) const;
  /// `kernels` are those of `sources`. Returns the number of launches. Throws BoundsError.
  size_t run(Arguments arguments, Values values, std::span<const Array> outputs, Kernels kernels,
             Backend& backend, Stream stream) const;

 private:
  using Slot = ir::Tape::Slot;
  class Call;

  /// Where one of a kernel's arguments comes from.
  struct Operand {
    enum class Source : uint8_t {
      Input,
      Table,
      Output,
      Status,
      Scratch,
      Scalar,
      Multiplier,
      Shift
    };
    Source source = Source::Scalar;
    DType type = DType::Int64;
    /// Of the argument, the output or the check; else a slot of the tape.
    uint32_t index = 0;
  };
  struct Step {
    size_t source = 0;
    Slot blocks = 0;
    Slot work = 0;
    std::vector<Operand> operands;
  };

  struct Test {
    Slot when = 0;
    std::vector<Slot> extents;
  };

  Operand operand_for(const codegen::Parameter& parameter);
  std::vector<Slot> add_all(llvm::ArrayRef<ir::Expr> exprs);

  ir::Program program_;
  Target target_;
  codegen::IndexWidth width_;
  scheduler::Schedule schedule_;
  std::vector<KernelSource> sources_;

  ir::Tape tape_;
  /// One for each kernel of the schedule.
  std::vector<Step> steps_;
  std::vector<std::vector<Slot>> output_shapes_;
  /// One for each check of the schedule.
  std::vector<Test> tests_;
  Slot scratch_bytes_ = 0;
  Slot peak_ = 0;
};

}  // namespace detfuse::runtime
