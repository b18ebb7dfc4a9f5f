#pragma once

#include <llvm/ADT/StringRef.h>

#include <map>

#include "runtime/compile/variant.h"
#include "runtime/device/compiler.h"

namespace detfuse::runtime {

/// Kernels that were compiled ahead, and their form as bytes.
///
/// It holds no plan. Whoever loads it schedules the program anew, and looks each kernel up by a
/// hash of its source, so an image can only ever stand for the very text that it was compiled from.
///
/// The bytes start with a line that names the version of detfuse. No other version reads past that
/// line, so the rest is free to change.
struct KernelArchive {
  struct Shelf {
    ImageKind kind;
    /// By `key_for` their sources. It does not own them.
    std::map<std::string, llvm::StringRef> images;
  };

  /// What `forms_around` was given.
  Variant example;
  /// In order of their targets' names.
  std::vector<Shelf> shelves;

  static std::string key_for(const KernelSource& source);

  std::string encode() const;
  /// Its images point into `bytes`. Nothing if another version wrote them. Throws ArgumentError if
  /// they are damaged.
  static std::optional<KernelArchive> decode(llvm::StringRef bytes);
};

}  // namespace detfuse::runtime
