#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runtime/compile/argument.h"
#include "runtime/memory.h"

namespace detfuse::test {

/// The memory from an array's lowest element to its highest.
std::span<const uint8_t> bytes_under(const Array& array);

/// `Array::to`, but a copy to a GPU is as far from a 16-byte boundary as the host's array is.
Array as_aligned_on(const Array& array, Device device);

/// Visits the items of lists too.
void for_each_array(std::vector<Argument>& arguments, const std::function<void(Array&)>& visit);

/// Which end of a block touches its guard.
enum class Flush : uint8_t { Start, End };

/// Host memory between pages that end the process when they are touched. Give it to a call as its
/// allocator, for the results and the scratch.
///
/// A new block is poisoned. Alignment may leave up to 63 bytes between its end and the guard. A
/// write there, or anywhere else in its pages, ends the process when the block is freed.
class GuardPages : public Allocator {
 public:
  explicit GuardPages(Flush flush) : flush_(flush) {}

  std::shared_ptr<void> allocate(size_t bytes, Device device, Stream stream) override;

  /// Read-only copies of host arrays, with their strides, that touch the guard to the byte.
  std::vector<Argument> copy(std::vector<Argument> arguments) const;

 private:
  Flush flush_;
};

}  // namespace detfuse::test
