#pragma once

#include <llvm/ADT/StringRef.h>

#include "runtime/backends.h"
#include "runtime/compile/executable.h"
#include "runtime/compile/forms.h"

namespace detfuse::runtime {

/// A program with no bindings left, and what decides which executables it can have.
struct Compilable {
  explicit Compilable(const ir::Program& given);

  /// Whether calls on that platform ever treat their counts so.
  bool allows(scheduler::Counts counts, const Platform& platform) const;
  Executable build(const Form& form, const Machine& machine, scheduler::Counts counts) const;

  ir::Program program;
  std::vector<scheduler::LikelySize> likely_sizes;
  bool can_keep = false;
  bool can_pad = false;
};

/// An executable that suits a call, and what its tape gives before any count is known.
struct Choice {
  const Executable* executable = nullptr;
  TapeValues values;
  /// If its kernels were compiled ahead, the image of each of its sources.
  const std::vector<llvm::StringRef>* images = nullptr;
};

}  // namespace detfuse::runtime
