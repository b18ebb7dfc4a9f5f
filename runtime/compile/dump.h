#pragma once

#include <llvm/ADT/STLExtras.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "scheduler/kernel/kernel.h"

namespace detfuse::runtime {

/// Where one compilation leaves the text of its stages: a new folder inside DETFUSE_DUMP. Each is
/// written as soon as it exists, so a compiler that fails leaves all that came before.
class Dump {
 public:
  /// Throws ArgumentError, here and in `write`, if the folder that was asked for cannot be written.
  Dump(std::string_view program, std::string_view target);

  bool is_on() const { return !folder_.empty(); }

  // Without DETFUSE_DUMP these do nothing, and do not call `text`.
  using Text = llvm::function_ref<std::string()>;
  void write(std::string_view file, Text text) const;
  /// For a stage that has a file for each kernel.
  void write(const char* stage, size_t number, const scheduler::Kernel& kernel,
             const char* extension, Text text) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace detfuse::runtime
