#include "runtime/device/array.h"

#include <algorithm>
#include <string>
#include <utility>

#include "ir/support/error.h"
#include "runtime/allocation.h"
#include "runtime/deferred.h"
#include "runtime/device/backend.h"

namespace detfuse {
namespace {

std::string format_list(const std::vector<int64_t>& values) {
  std::string text;
  for (const int64_t value : values) text += (text.empty() ? "" : ", ") + std::to_string(value);
  return "[" + text + "]";
}

/// Whether the size in bytes fits 63 bits, counting an empty axis as 1 so that strides fit too.
bool has_representable_size(DType dtype, const std::vector<int64_t>& shape) {
  int64_t bytes = size_of(dtype);
  for (const int64_t size : shape) {
    if (size < 0) throw ShapeError("array: sizes cannot be negative, got " + format_list(shape));
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) return false;
  }
  return true;
}

std::vector<int64_t> row_major_strides(const std::vector<int64_t>& shape) {
  std::vector<int64_t> strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

/// The bytes that an array's elements lie in, relative to its first element.
struct Footprint {
  int64_t begin = 0;
  int64_t end = 0;
};

Footprint footprint_of(const Array& array) {
  if (array.numel() == 0) return {};
  const int64_t element = size_of(array.dtype());
  Footprint footprint{0, element};
  for (size_t axis = 0; axis < array.rank(); ++axis) {
    int64_t reach = 0;
    if (__builtin_mul_overflow((array.shape()[axis] - 1) * element, array.strides()[axis],
                               &reach) ||
        (reach < 0 ? __builtin_add_overflow(footprint.begin, reach, &footprint.begin)
                   : __builtin_add_overflow(footprint.end, reach, &footprint.end))) {
      throw ShapeError("array: strides " + format_list(array.strides()) + " overflow with shape " +
                       format_list(array.shape()));
    }
  }
  return footprint;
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
  if (!has_representable_size(dtype_, shape_)) {
    throw ShapeError("array: the size of shape " + format_list(shape_) + " overflows");
  }
  if (strides_.empty()) strides_ = row_major_strides(shape_);
  if (strides_.size() != shape_.size()) {
    throw ShapeError("array: strides " + format_list(strides_) + " do not match shape " +
                     format_list(shape_));
  }
  if (footprint_of(*this).end == 0) return;
  if (!data_) throw ArgumentError("array: no data for shape " + format_list(shape_));
  if (reinterpret_cast<uintptr_t>(data_) % size_of(dtype_) != 0) {
    throw ArgumentError("array: " + std::string(name_of(dtype_)) + " data must be aligned to " +
                        std::to_string(size_of(dtype_)) + " bytes");
  }
}

Array Array::empty(DType dtype, std::vector<int64_t> shape, Device device, Stream stream) {
  return runtime::empty_array(dtype, std::move(shape), device, stream, nullptr);
}

Array runtime::empty_array(DType dtype, std::vector<int64_t> shape, Device device, Stream stream,
                           Allocator* allocator) {
  if (!has_representable_size(dtype, shape)) {
    throw OutOfMemoryError("out of memory on " + device.name() + ": the size of a " +
                           std::string(name_of(dtype)) + " array of shape " + format_list(shape) +
                           " overflows");
  }
  size_t bytes = size_of(dtype);
  for (const int64_t size : shape) bytes *= size;
  const Allocator::Contents contents{dtype, shape};
  std::shared_ptr<void> memory = allocate(bytes, device, stream, allocator, &contents);
  void* const data = memory.get();
  return {data, dtype, std::move(shape), {}, device, std::move(memory), stream};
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

Array Array::to(Device device, Stream stream) const {
  return runtime::array_on(*this, device, stream, nullptr);
}

Array runtime::array_on(const Array& array, Device device, Stream stream, Allocator* allocator) {
  if (device == array.device()) return array;
  if (device.is_cuda() && array.device().is_cuda()) {
    return array_on(array.to(Device::cpu()), device, stream, allocator);
  }

  const Footprint footprint = footprint_of(array);
  const size_t bytes = static_cast<size_t>(footprint.end) - footprint.begin;
  if (!device.is_cuda()) stream = {};
  std::shared_ptr<void> memory = allocate(bytes, device, stream, allocator);
  const char* const source = static_cast<const char*>(array.data()) + footprint.begin;
  if (device.is_cuda()) {
    backend_for(device).upload(memory.get(), source, bytes, stream);
  } else {
    backend_for(array.device()).download(memory.get(), source, bytes, array.stream());
    raise_deferred();
  }
  void* const data = static_cast<char*>(memory.get()) - footprint.begin;
  return {data, array.dtype(), array.shape(), array.strides(), device, std::move(memory), stream};
}

}  // namespace detfuse
