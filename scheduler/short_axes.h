#pragma once

#include "ir/core/program.h"

/// Kernels serve every size, but for a few short axes. A call whose array has such an axis gets
/// kernels that know its length, and so can unroll it and share work among its elements.
///
///     before:  for c < C, y, x:  out[c, y, x] = resize(image[c], y, x)
///     after:   for y, x:  find the taps once, and write out[0, y, x], out[1, y, x], out[2, y, x]
namespace detfuse::scheduler {

/// The axis that holds the channels of an image, if there are several and few enough to unroll; or
/// -1. Pixels, which are small integers, may have them last. Pixels and batches of any type may
/// have them before the height and the width.
int short_channel_axis(DType type, llvm::ArrayRef<int64_t> shape);

/// An input whose last axis the program only reads as the first few fields of a record, as tensor
/// code reads boxes. A call whose records have just those fields gains from kernels that know it.
struct Record {
  int parameter = 0;
  int64_t fields = 0;
};

std::vector<Record> find_records(const ir::Program& program);

}  // namespace detfuse::scheduler
