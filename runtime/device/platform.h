#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/device/backend.h"

namespace detfuse::codegen {
struct Function;
}

namespace detfuse::runtime {

/// What the kernels of one back end look like, and how they are called. Unlike a Backend it needs
/// no device, so a program can be compiled and explained for a GPU that is not there.
struct Platform {
  /// The target of that name, if it is one of this platform's.
  std::optional<Target> (*target_named)(std::string_view name) = nullptr;
  /// The same, for kernels that are compiled ahead.
  std::optional<CrossCompiler> (*compiler_named)(std::string_view name) = nullptr;
  /// The source of a lowered kernel, and the extension of a file that holds it.
  std::string (*print)(const codegen::Function& function, const Target& target) = nullptr;
  const char* source_extension = "";
  /// A kernel with more parameters gets the address of a copy of its arguments instead.
  size_t max_parameters = SIZE_MAX;
  /// Whether the host must wait to read a size that a kernel has computed. Such sizes then stay on
  /// the device where that is affordable.
  bool reading_waits = false;
  /// Null if the platform has no mailboxes (runtime/device/mailbox.h).
  ///
  /// This one-thread kernel is for CUDA graphs, whose replays the host does not see. Its parameters
  /// are the address of some checks' words, their number, and a mailbox's address and tag. It posts
  /// them only if one tells of a failure and the mailbox is clear, so the first failure stays until
  /// it is read.
  KernelSource (*latch_source)() = nullptr;
};

}  // namespace detfuse::runtime
