// Registers the ops with PyTorch when the library is loaded.

#include <utility>

#include "hosts/libtorch/kernels.h"

namespace detfuse::libtorch {
namespace {

// The schemas are never destroyed, since other threads may call ops while the process exits.

void fused(Word* stack, uint64_t /*argument_count*/, uint64_t /*result_count*/) {
  static const Schema& schema = *new Schema(table::kFusedSchema);
  run_fused(schema, stack);
}

void fused_backward(Word* stack, uint64_t /*argument_count*/, uint64_t /*result_count*/) {
  static const Schema& schema = *new Schema(table::kFusedBackwardSchema);
  run_fused_backward(schema, stack);
}

/// PyTorch does not tell a kernel which op it serves, so each has a function of its own.
template <size_t kPosition>
void named(Word* stack, uint64_t /*argument_count*/, uint64_t result_count) {
  static const Schema& schema = *new Schema(table::kNamedOps[kPosition].schema);
  run_named(table::kNamedOps[kPosition], schema, stack, result_count);
}

template <size_t... kPositions>
constexpr auto named_kernels(std::index_sequence<kPositions...> /*positions*/) {
  return std::array<Kernel, sizeof...(kPositions)>{named<kPositions>...};
}

/// The Python package has kernels too, which raise its own errors. If it has come first, this adds
/// nothing. If it comes later, it takes these definitions, and its kernels are for keys that win.
/// Nothing may be thrown while a library loads, so a failure is left to PyTorch's log.
__attribute__((constructor)) void register_ops() {
  LibraryObject* definitions = nullptr;
  LibraryObject* kernels = nullptr;
  if (!detfuse_claim_torch_ops() ||
      aoti_torch_library_init_fragment("detfuse", __FILE__, __LINE__, &definitions) != 0 ||
      aoti_torch_library_init_impl("detfuse", "CompositeExplicitAutograd", __FILE__, __LINE__,
                                   &kernels) != 0) {
    return;
  }
  const auto add = [&](const char* schema, Kernel kernel) {
    if (aoti_torch_library_def(definitions, schema) != 0) return;
    torch_library_impl(kernels, Schema(schema).name.c_str(), kernel, kAbiVersion);
  };
  add(table::kFusedSchema, fused);
  add(table::kFusedBackwardSchema, fused_backward);
  constexpr auto kKernels = named_kernels(std::make_index_sequence<table::kNamedOps.size()>());
  for (size_t i = 0; i < kKernels.size(); ++i) add(table::kNamedOps[i].schema, kKernels[i]);
}

}  // namespace
}  // namespace detfuse::libtorch
