#pragma once

#include "codegen/translate/loads.h"

namespace detfuse::codegen {

/// Whether `offset` moves with `var` through real coordinates alone, as when a map is resampled.
/// Reads for which `is_coordinate` holds count as those.
bool resamples(ir::Expr offset, ir::Expr var,
               llvm::function_ref<bool(ir::Expr)> is_coordinate = {});

/// For a `read` whose lanes each take the first field of a row of an input, and so are a gather: a
/// CPU's own prefetcher does not follow those. This asks for the rows of a later step.
void prefetch_later_records(Translation& t, const ReadAccess& read);

/// Asks for memory that a kernel is likely to read soon, where the hardware cannot guess it. It is
/// part of translation, since it translates a Read's offset again for a later step.
///
///     x[w * rows[i] + c]    =>    prefetch_range(x + w * rows[i + 32] + c), and then the load
class Prefetcher {
 public:
  /// `read` has contiguous lanes.
  void prefetch_for(Translation& t, const ReadAccess& read);

 private:
  void prefetch_later_sample(Translation& t, const ReadAccess& read);
  size_t offset_size(ir::Expr stem);

  /// How many nodes the offsets of some Reads have.
  llvm::DenseMap<ir::Expr, size_t> offset_sizes_;
};

}  // namespace detfuse::codegen
