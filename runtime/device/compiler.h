#pragma once

#include <memory>
#include <string>

#include "scheduler/target/target.h"

namespace detfuse::runtime {

/// A self-contained translation unit with one entry point, `name`.
///
/// CUDA: `extern "C" __global__ void name(...)`, with static shared memory only.
/// CPU: LLVM IR with opaque pointers and no target lines, which defines
/// `void name(ptr arguments, i64 first_block, i64 end_block)`. It is already optimised, but keeps
/// mutable variables in entry-block allocas. It may call LLVM intrinsics and libm.
struct KernelSource {
  std::string name;
  std::string text;
};

/// Turns a kernel's source into an "image": a cubin, PTX or an object file.
class Compiler {
 public:
  virtual ~Compiler() = default;

  /// All that decides an image besides its source: compiler version, options and target.
  virtual std::string identity() = 0;
  /// Called on several threads at once.
  virtual std::string compile(const KernelSource& source) = 0;
};

/// What a device must know of images that were compiled elsewhere, to tell whether it runs them.
struct ImageKind {
  /// Like "sm_90" or "x86-64-v3". Of two that one device runs, the better sorts last.
  std::string target;
  /// The major version of CUDA, or the revision of the CPU's compiler.
  int version = 0;
};

/// A compiler for all the devices of one kind, none of which need be present.
struct CrossCompiler {
  ImageKind kind;
  /// What stands for them all. It follows from `kind` alone.
  Target target;
  std::unique_ptr<Compiler> compiler;
};

}  // namespace detfuse::runtime
