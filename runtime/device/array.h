#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "ir/support/dtype.h"
#include "runtime/device/device.h"

namespace detfuse {

/// A strided view of memory on one device. Copies share the memory.
class Array {
 public:
  Array() = default;
  /// A view of the caller's memory, which `owner` (if any) keeps alive. Strides count elements and
  /// may be zero or negative; none means row-major. `stream` is where the data becomes ready.
  /// Throws ArgumentError if `data` is not aligned to its element type.
  Array(void* data, DType dtype, std::vector<int64_t> shape, std::vector<int64_t> strides = {},
        Device device = {}, std::shared_ptr<void> owner = {}, Stream stream = {});

  /// A new row-major array from the caching allocator, not initialised, for use on `stream`.
  static Array empty(DType dtype, std::vector<int64_t> shape, Device device = {},
                     Stream stream = {});

  void* data() const { return data_; }
  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  const std::vector<int64_t>& strides() const { return strides_; }
  Device device() const { return device_; }
  Stream stream() const { return stream_; }
  const std::shared_ptr<void>& owner() const { return owner_; }
  size_t rank() const { return shape_.size(); }
  int64_t numel() const;
  bool is_contiguous() const;

  /// This array if it is on `device`, else a copy there with the same strides. A copy to the host
  /// waits for the data, and then raises any deferred failure (runtime/deferred.h).
  Array to(Device device, Stream stream = {}) const;

 private:
  void* data_ = nullptr;
  DType dtype_ = DType::Float32;
  std::vector<int64_t> shape_;
  std::vector<int64_t> strides_;
  Device device_;
  std::shared_ptr<void> owner_;
  Stream stream_;
};

}  // namespace detfuse
