#pragma once

#include "runtime/compilable.h"
#include "runtime/compile/kernel_archive.h"
#include "runtime/support/memo.h"

/// Kernels that are compiled ahead of the process that runs them. compile/forms.h says which those
/// are, and compile/kernel_archive.h how they are stored.
///
/// They are scheduled for a target that stands for a whole kind of device, such as every sm_90. The
/// loader schedules for that same target, not for the device that it has, and so prints the same
/// sources.
namespace detfuse::runtime {

/// The bytes of a KernelArchive that serves every call on each of `targets`.
std::string compile_ahead(const Compilable& source, const Variant& example,
                          std::span<const std::string> targets);

/// One pipeline's use of such an archive. It is thread-safe.
class StoredKernels {
 public:
  /// `source` must outlive it. Empty `bytes` stand for kernels that the caller has not trusted, so
  /// that an error can say so.
  StoredKernels(const Compilable& source, std::shared_ptr<const std::string> bytes);

  /// What stands in for the variant `wanted`, with indices of at least that width. Nothing if the
  /// archive lacks any kernel of it.
  std::optional<Choice> choose(Arguments arguments, const Variant& wanted, const Backend& backend,
                               scheduler::Counts counts, codegen::IndexWidth least);
  /// The kernels of a choice that this made.
  Backend::LoadedKernels link(const Choice& choice, Backend& backend);
  /// Why `choose` gave nothing, as a clause.
  std::string why_unused(const Backend& backend) const;

 private:
  using Shelf = KernelArchive::Shelf;
  struct Stored {
    Executable executable;
    /// It stops at the first that is missing.
    std::vector<llvm::StringRef> images;
  };

  /// The best that the device runs, and the target that it is for.
  std::optional<std::pair<const Shelf*, Target>> shelf_for(const Backend& backend) const;

  const Compilable& source_;
  const std::shared_ptr<const std::string> bytes_;
  const std::optional<KernelArchive> archive_;
  std::vector<Form> forms_;
  Memo<std::tuple<const Shelf*, const Form*, scheduler::Counts>, Stored> executables_;
  /// By the address of the image, since executables share most of their kernels.
  Memo<std::pair<const char*, const Backend*>, std::shared_ptr<const LoadedKernel>> linked_;
};

}  // namespace detfuse::runtime
