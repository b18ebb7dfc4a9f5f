#include "runtime/cuda/borrowed.h"

namespace detfuse {
namespace {

// The type of an owner's deleter marks it, so views of an array share the mark.

struct Borrowed {
  void operator()(void* /*address*/) { owner.reset(); }
  std::shared_ptr<void> owner;
};

struct StreamOrdered {
  void operator()(void* handle) const { release(handle); }
  void (*release)(void*);
};

}  // namespace

Array borrowed(const Array& array) {
  if (!array.device().is_cuda()) return array;
  std::shared_ptr<void> owner(array.data(), Borrowed{array.owner()});
  return {array.data(),   array.dtype(),    array.shape(), array.strides(),
          array.device(), std::move(owner), array.stream()};
}

std::shared_ptr<void> runtime::stream_ordered_owner(void* handle, void (*release)(void*)) {
  return {handle, StreamOrdered{release}};
}

bool runtime::cuda::needs_holding(const Array& array, Stream stream) {
  return std::get_deleter<Borrowed>(array.owner()) != nullptr ||
         (array.stream() != stream && std::get_deleter<StreamOrdered>(array.owner()) != nullptr);
}

}  // namespace detfuse
