#include "runtime/device/array.h"

#include <algorithm>
#include <string>
#include <utility>

#include "ir/support/error.h"
#include "runtime/device/array_size.h"
#include "runtime/support/format.h"

namespace detfuse {
namespace {

using runtime::format_list;

std::vector<int64_t> row_major_strides(const std::vector<int64_t>& shape) {
  std::vector<int64_t> strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace

Array::Array(void* data, DType dtype, std::vector<int64_t> shape, std::vector<int64_t> strides,
             Device device, std::shared_ptr<void> owner, Stream stream)
    : data_(data),
      dtype_(dtype),
      shape_(std::move(shape)),
      strides_(std::move(strides)),
      device_(device),
      owner_(std::move(owner)),
      stream_(stream) {
  if (!runtime::has_representable_size(dtype_, shape_)) {
    throw ShapeError("array: the size of shape " + format_list(shape_) + " overflows");
  }
  if (strides_.empty()) strides_ = row_major_strides(shape_);
  if (strides_.size() != shape_.size()) {
    throw ShapeError("array: strides " + format_list(strides_) + " do not match shape " +
                     format_list(shape_));
  }
  if (runtime::byte_offsets_of(*this).end == 0) return;
  if (!data_) throw ArgumentError("array: no data for shape " + format_list(shape_));
  if (reinterpret_cast<uintptr_t>(data_) % size_of(dtype_) != 0) {
    throw ArgumentError("array: " + std::string(name_of(dtype_)) + " data must be aligned to " +
                        std::to_string(size_of(dtype_)) + " bytes");
  }
}

int64_t Array::numel() const {
  int64_t count = 1;
  for (const int64_t size : shape_) count *= size;
  return count;
}

bool Array::is_contiguous() const {
  if (numel() == 0) return true;
  int64_t expected = 1;
  for (size_t axis = rank(); axis-- > 0;) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return false;
    expected *= shape_[axis];
  }
  return true;
}

}  // namespace detfuse
