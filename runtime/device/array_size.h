#pragma once

#include <algorithm>

#include "ir/support/error.h"
#include "runtime/device/array.h"
#include "runtime/support/format.h"

/// How much memory an array covers, worked out without overflow.
namespace detfuse::runtime {

/// Whether the size in bytes fits 63 bits, counting an empty axis as 1 so that strides fit too.
inline bool has_representable_size(DType dtype, const std::vector<int64_t>& shape) {
  int64_t bytes = size_of(dtype);
  for (const int64_t size : shape) {
    if (size < 0) throw ShapeError("array: sizes cannot be negative, got " + format_list(shape));
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) return false;
  }
  return true;
}

/// The bytes that an array's elements lie in, relative to its first element.
struct ByteOffsets {
  int64_t begin = 0;
  int64_t end = 0;
};

inline ByteOffsets byte_offsets_of(const Array& array) {
  if (array.numel() == 0) return {};
  const int64_t element = size_of(array.dtype());
  ByteOffsets offsets{0, element};
  for (size_t axis = 0; axis < array.rank(); ++axis) {
    int64_t reach = 0;
    if (__builtin_mul_overflow((array.shape()[axis] - 1) * element, array.strides()[axis],
                               &reach) ||
        (reach < 0 ? __builtin_add_overflow(offsets.begin, reach, &offsets.begin)
                   : __builtin_add_overflow(offsets.end, reach, &offsets.end))) {
      throw ShapeError("array: strides " + format_list(array.strides()) + " overflow with shape " +
                       format_list(array.shape()));
    }
  }
  return offsets;
}

}  // namespace detfuse::runtime
