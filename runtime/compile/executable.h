#pragma once

#include <map>

#include "codegen/lower.h"
#include "runtime/compile/variant.h"
#include "runtime/device/platform.h"
#include "scheduler/schedule.h"

/// The compiler's driver. It specialises a program, schedules it, and lowers and prints each
/// kernel.
///
/// Besides its results, a call's kernels write a "report" for the host. That is an array of int64
/// words, with the "counts" (sizes that come from data) and the outcome of each bounds check. If
/// the host must read a count before it can allocate, the call has several "phases", with a read
/// between each and the next.
namespace detfuse::runtime {

class Dump;

/// A program, scheduled and printed for one target and variant, with all that the host works out
/// at a call as one tape. It never changes once it is built.
class Executable {
 public:
  using Slot = ir::Tape::Slot;
  using Slots = std::vector<Slot>;
  /// What the tape gives for one call.
  using Values = llvm::ArrayRef<ir::Number>;

  /// Where one of a kernel's arguments comes from.
  struct Operand {
    enum class Source : uint8_t {
      Input,
      Table,
      Output,
      Report,
      Mailbox,
      Tag,
      Scratch,
      Scalar,
      Multiplier,
      Shift
    };
    Source source = Source::Scalar;
    DType type = DType::Int64;
    /// Of the argument, the output or the report's word; else a slot of the tape.
    uint32_t index = 0;
    /// Scratch: whose workspace.
    uint32_t phase = 0;

    bool operator==(const Operand&) const = default;
  };
  /// One launch of a kernel.
  struct Step {
    const scheduler::Kernel* kernel = nullptr;
    size_t source = 0;
    /// Which of `launches_of` the kernel it is.
    size_t level = 0;
    Slot blocks = 0;
    Slot work = 0;
    /// Those of a radix sort end with its words, order, scratch, segments, count, limit and room.
    std::vector<Operand> operands;
    /// As for a codegen::Function.
    size_t short_list_items = 0;
    /// As for a Launch.
    size_t local_bytes = 0;
  };
  struct Output {
    DType type = DType::Float32;
    /// What is allocated, in which phase; and the real shape.
    Slots capacity;
    size_t phase = 0;
    Slots shape;
  };
  /// A bounds check that a call makes if `when` holds. Its outcome starts at `word` of the report.
  struct Check {
    const ir::Check* definition = nullptr;
    Slot when = 0;
    Slots extents;
    size_t word = 0;
  };

  Executable(const ir::Program& original, const Variant& variant, const Platform& platform,
             const Target& target, codegen::IndexWidth width, scheduler::Counts counts);
  /// Steps and checks point into `schedule`, so it may be moved but not copied.
  Executable(Executable&&) = default;

  /// Whether a call's indices fit the width that this was built for.
  bool fits(Values values) const { return values[peak].real() < codegen::peak_limit(width); }
  const char* name_of(const Step& step) const;
  /// Scratch and outputs up to the end of a phase, saturating.
  int64_t scratch_bytes(Values values, size_t last_phase = SIZE_MAX) const;
  int64_t output_bytes(Values values, size_t last_phase = SIZE_MAX) const;

  Variant variant;
  ir::Program program;
  const Platform& platform;
  Target target;
  codegen::IndexWidth width;
  scheduler::Counts counts;
  scheduler::ScheduledProgram schedule;
  /// The source of each distinct kernel.
  std::vector<KernelSource> sources;
  /// Which of them is `Platform::latch_source`, if a captured call needs that.
  size_t latch = 0;

  ir::Tape tape;
  std::vector<Step> steps;
  std::vector<Output> outputs;
  /// In the order of their words.
  std::vector<Check> checks;
  /// Each list that a kernel reads, and the most items that it may have with no table to upload.
  std::map<size_t, size_t> short_lists;
  /// The most that each count can be.
  Slots capacities;
  /// The scratch memory of each phase.
  Slots workspace_bytes;
  /// For Counts::Padded only. No call with smaller arguments needs more scratch.
  Slot most_scratch_bytes = 0;
  /// A bound on the kernels' index arithmetic.
  Slot peak = 0;
  size_t report_words = 0;
  /// The word of the report at which the counts start.
  size_t first_count = 0;

 private:
  void lay_out_report();
  /// `peaks` gets one more for each kernel.
  void add_steps(const scheduler::Kernel& kernel, std::vector<ir::Expr>& peaks, const Dump& dump);
  bool posts_report() const {
    return platform.latch_source != nullptr && counts != scheduler::Counts::Padded;
  }
  void add_mailboxes(codegen::Function& function) const;
  Operand operand_for(const codegen::Parameter& parameter, const scheduler::LaunchRange& range,
                      size_t level);
  Slots add_all(llvm::ArrayRef<ir::Expr> exprs);

  llvm::DenseMap<const ir::Tensor*, size_t> words_;
};

std::vector<int64_t> sizes_at(Executable::Values values, const Executable::Slots& slots);

}  // namespace detfuse::runtime
