#pragma once

#include "runtime/compile/loaded_executable.h"
#include "runtime/pipeline.h"
#include "runtime/support/nvtx.h"

/// Runs a loaded executable once. For each phase it allocates the results and the scratch memory,
/// and launches the kernels. It then reads the report, if there is one, and raises any failed
/// check. runtime/compile/executable.h defines those terms.
namespace detfuse::runtime {

/// The memory of one call, and its launches. Its arguments have passed the signature.
class Call {
 public:
  /// `values` are the tape's, with no count known.
  Call(const LoadedExecutable& loaded, Arguments arguments, TapeValues values, Stream stream,
       Allocator* allocator = nullptr);
  ~Call();

  /// Nothing if a count turns out to need wider indices than the executable has.
  std::optional<std::vector<Array>> run(const CallOptions& options);
  /// Given a `workspace`, it allocates nothing, and writes into `outputs`.
  Padded run_padded(std::span<const Array> outputs = {}, const Array* workspace = nullptr);

  /// How large a workspace `run_padded` needs for these arguments, and for any smaller.
  static int64_t workspace_bytes(const Executable& executable, Arguments arguments,
                                 Executable::Values values);
  /// How many kernels all calls have launched.
  static uint64_t launches();

 private:
  using Operand = Executable::Operand;

  /// Orders this call after the arrays' own streams, and notes those that it must keep alive.
  void borrow(std::span<const Array> arrays);
  void run_phase(size_t phase);
  /// A need that the device could never meet is refused before any of it is allocated.
  void allocate_phase(size_t phase);
  void allocate_scratch(size_t phase);
  void launch(const Executable::Step& step, const Backend::Launcher& launcher);
  uint64_t word_for(Operand operand);
  uint64_t upload(llvm::ArrayRef<uint64_t> words);
  uint64_t mailbox_for(size_t word) const;
  /// Waits for those parts of the report, or with `drains` for the whole stream, and takes in the
  /// first `known` counts.
  std::vector<int64_t> read_report(size_t known, const ReportParts& parts, bool drains);
  bool makes_checks() const;
  void defer_checks();
  /// Makes each replay of the graph that is being captured report its failure.
  void latch_checks();
  /// What reads the report, and throws if it tells of a failure, whenever it is called.
  std::function<void()> later_check() const;
  Array trimmed(size_t output) const;

  const NvtxRange range_;
  const LoadedExecutable& loaded_;
  const Executable& executable_;
  Backend& backend_;
  Arguments arguments_;
  TapeValues values_;
  Stream stream_;
  Allocator* allocator_;
  /// The arrays that became ready on other streams, or whose memory is another library's.
  std::vector<const Array*> borrowed_;

  /// The caller's scratch memory, in a prepared call.
  const Array* workspace_ = nullptr;
  std::vector<Array> outputs_;
  std::shared_ptr<void> report_;
  /// For each phase. The first shares its block with the tables, and as a rule with the report.
  llvm::SmallVector<std::shared_ptr<void>, 1> scratch_;
  char* next_table_ = nullptr;
  /// Where kernels post the report, while they may still do so.
  std::shared_ptr<Mailbox> mailbox_;
  llvm::SmallDenseMap<uint32_t, uint64_t> tables_;
};

}  // namespace detfuse::runtime
