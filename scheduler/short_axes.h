#pragma once

#include "ir/core/program.h"

/// Kernels serve every size, but for a few short axes. A call whose array has such an axis gets
/// kernels that know its length, and so can unroll it and share work among its elements.
///
///     before:  for c < C, y, x:  out[c, y, x] = resize(image[c], y, x)
///     after:   for y, x:  find the taps once, and write out[0, y, x], out[1, y, x], out[2, y, x]
///
/// Which sizes are fixed follows from the program and the call alone, and never from earlier calls,
/// so the same input always runs the same kernels.
namespace detfuse::scheduler {

/// The axis that holds the channels of an image, if there are several and few enough to unroll; or
/// -1. Pixels, which are small integers, may have them last. Pixels and batches of any type may
/// have them before the height and the width.
int short_channel_axis(DType type, llvm::ArrayRef<int64_t> shape);

/// A size that the program was plainly written for, although it takes others. A call that has it
/// gets kernels that know it, and all other calls share one set.
///
///     boxes[:, 0] * boxes[:, 3]          boxes has 4 to 8 columns, like the fields of a record
///     boxes[:, 2:] - boxes[:, :2]        4 again, since no other small size broadcasts
///     cat(p, p[:, :3] - centre)          p has 3 to 8 fields
///     (m @ p)[:, :2] / (m @ p)[:, 2:3]   m has 3 to 8 rows, if it is a batch of matrices
///     (a[:, None] - b).square().sum(2)   a and b have 2 to 4 coordinates
///     features.view(-1, 80)              the last axis of features has 80 elements
///     head.view(batch, 144, -1)          the axis after the batch has 144
///
/// The first axis, where counts of boxes and images are, is never one.
struct LikelySize {
  int parameter = 0;
  int axis = 0;
  int64_t size = 0;
  /// The program reads nothing but that many fields, so the size is no count.
  bool is_record = false;
};

std::vector<LikelySize> find_likely_sizes(const ir::Program& program);

}  // namespace detfuse::scheduler
