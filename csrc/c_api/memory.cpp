#include <algorithm>
#include <memory>

#include "csrc/c_api/support.h"
#include "csrc/dlpack.h"
#include "runtime/backends.h"
#include "runtime/support/format.h"

namespace detfuse::c_api {
namespace {

/// The deleter of memory from the caller's allocator. Its type marks that memory.
struct CallersMemory {
  void operator()(void* /*address*/) const { release(context, handle); }
  void (*release)(void*, void*);
  void* context;
  void* handle;
};

/// A tensor that the caller holds.
struct Managed {
  explicit Managed(Array owned)
      : array(std::move(owned)), tensor{to_dlpack(array), this, &Managed::destroy} {}
  static void destroy(DLManagedTensor* tensor) {
    if (tensor != nullptr) delete static_cast<Managed*>(tensor->manager_ctx);
  }

  const Array array;
  DLManagedTensor tensor;
};

std::string type_and_shape(const Array& array) {
  return std::string(name_of(array.dtype())) + " " + runtime::format_list(array.shape());
}

void copy_array(const Array& to, const Array& from, Stream stream) {
  if (to.dtype() != from.dtype() || to.shape() != from.shape()) {
    throw ArgumentError("cannot copy " + type_and_shape(from) + " to " + type_and_shape(to));
  }
  if (!to.is_contiguous() || !from.is_contiguous()) {
    throw ArgumentError("a copy needs row-major tensors, got strides " +
                        runtime::format_list((to.is_contiguous() ? from : to).strides()));
  }
  const size_t bytes = to.numel() * size_of(to.dtype());
  runtime::Backend& backend = runtime::backend_for(to.device());
  if (bytes == 0) return;
  if (to.device() == from.device()) return backend.copy(to.data(), from.data(), bytes, stream);
  backend.upload(to.data(), from.to(Device::cpu()).data(), bytes, stream);
}

}  // namespace

Options::Options(const DetfuseCallOptions* given) {
  const DetfuseCallOptions options = sized(given, "options");
  call.stream = {options.stream};
  call.defer_checks = options.defer_checks != 0;
  call.return_early = options.return_early != 0;
  if (static_cast<int>(options.device.device_type) != 0)
    call.device = device_from_dlpack(options.device);
  if (options.thread_pool != nullptr) {
    constexpr size_t kMostTasks = 4096;
    const DetfuseThreadPool pool = sized(options.thread_pool, "thread_pool");
    if (pool.run == nullptr) throw ArgumentError("a thread pool needs its function, which is NULL");
    threads_.emplace(pool.run, pool.context, static_cast<int>(std::min(pool.threads, kMostTasks)));
  }
  if (options.allocator == nullptr) return;
  allocator_ = sized(options.allocator, "allocator");
  if (allocator_.allocate == nullptr || allocator_.release == nullptr) {
    throw ArgumentError("an allocator needs both of its functions, and one is NULL");
  }
  call.allocator = this;
}

std::shared_ptr<void> Options::allocate(size_t bytes, Device device, Stream stream) {
  return ask(
      {.bytes = bytes, .device = dlpack_device(device), .stream = stream.handle, .result = -1});
}

std::shared_ptr<void> Options::allocate_result(size_t bytes, Device device, Stream stream,
                                               const Contents& contents) {
  return ask({.bytes = bytes,
              .device = dlpack_device(device),
              .stream = stream.handle,
              .result = static_cast<int64_t>(contents.result),
              .dtype = dlpack_type(contents.dtype),
              .ndim = static_cast<int32_t>(contents.shape.size()),
              .shape = contents.shape.data(),
              .is_exact = contents.is_exact});
}

std::shared_ptr<void> Options::ask(const DetfuseRequest& request) const {
  void* handle = nullptr;
  void* const memory = allocator_.allocate(allocator_.context, &request, &handle);
  if (memory == nullptr) return nullptr;
  return {memory, CallersMemory{allocator_.release, allocator_.context, handle ? handle : memory}};
}

void hand_over(std::vector<Array> arrays, DLManagedTensor** tensors) {
  std::vector<std::unique_ptr<Managed>> made;
  made.reserve(arrays.size());
  for (Array& array : arrays) made.push_back(std::make_unique<Managed>(std::move(array)));
  for (std::unique_ptr<Managed>& managed : made) *tensors++ = &managed.release()->tensor;
}

}  // namespace detfuse::c_api

using namespace detfuse;
using namespace detfuse::c_api;

void* detfuse_handle_of(const DLManagedTensor* result) {
  if (result == nullptr || result->deleter != &Managed::destroy) return nullptr;
  const Array& array = static_cast<const Managed*>(result->manager_ctx)->array;
  const auto* const memory = std::get_deleter<CallersMemory>(array.owner());
  return memory != nullptr && array.numel() > 0 ? memory->handle : nullptr;
}

DetfuseStatus detfuse_empty(DLDataType dtype, const int64_t* shape, int32_t ndim, DLDevice device,
                            void* stream, DLManagedTensor** tensor) {
  return guarded([&] {
    cleared(tensor, "tensor");
    require_rank(ndim);
    require_pointer(shape, "shape", ndim);
    hand_over({Array::empty(dtype_from_dlpack(dtype), {shape, shape + ndim},
                            device_from_dlpack(device), {stream})},
              tensor);
  });
}

DetfuseStatus detfuse_copy(const DLTensor* to, const DLTensor* from, void* stream) {
  return guarded([&] {
    copy_array(array_of(required(to, "to"), {stream}, "to"),
               array_of(required(from, "from"), {stream}, "from"), {stream});
  });
}
