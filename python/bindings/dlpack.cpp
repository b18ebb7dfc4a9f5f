#include "python/bindings/dlpack.h"

#include <string>
#include <utility>

#include "csrc/dlpack.h"
#include "ir/support/error.h"
#include "python/bindings/support/gil.h"
#include "runtime/cuda/borrowed.h"

namespace detfuse::python {
namespace {

template <class Managed>
constexpr bool kVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
template <class Managed>
constexpr const char* kCapsuleName = kVersioned<Managed> ? "dltensor_versioned" : "dltensor";
template <class Managed>
constexpr const char* kUsedName = kVersioned<Managed> ? "used_dltensor_versioned" : "used_dltensor";

template <class Managed>
void release(Managed* tensor) {
  // A producer's deleter may ask for Python's lock.
  if (tensor->deleter != nullptr) take_gil([=] { tensor->deleter(tensor); });
}

template <class Managed>
std::shared_ptr<void> owner_of(Managed* tensor) {
  return runtime::stream_ordered_owner(tensor,
                                       [](void* own) { release(static_cast<Managed*>(own)); });
}

/// The tensor of an unused capsule of this kind, which is then ours to release; else null.
template <class Managed>
Managed* consume(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName<Managed>) == 0) return nullptr;
  auto* tensor = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName<Managed>));
  PyCapsule_SetName(capsule.ptr(), kUsedName<Managed>);
  return tensor;
}

template <class Managed>
Managed* manage(Array array) {
  struct Holder {
    Managed managed;
    Array array;
  };
  auto* holder = new Holder{{}, std::move(array)};
  holder->managed.manager_ctx = holder;
  holder->managed.deleter = [](Managed* self) { delete static_cast<Holder*>(self->manager_ctx); };
  holder->managed.dl_tensor = to_dlpack(holder->array);
  return &holder->managed;
}

template <class Managed>
nb::object capsule_of(Managed* tensor) {
  PyObject* capsule = PyCapsule_New(tensor, kCapsuleName<Managed>, [](PyObject* self) {
    if (auto* unused = consume<Managed>(self)) release(unused);
  });
  if (capsule == nullptr) {
    release(tensor);
    throw nb::python_error();
  }
  return nb::steal(capsule);
}

}  // namespace

Buffer adopt(DLManagedTensorVersioned* tensor, Stream stream) {
  std::shared_ptr<void> owner = owner_of(tensor);
  if (tensor->version.major != DLPACK_MAJOR_VERSION) {
    throw ArgumentError("DLPack version " + std::to_string(tensor->version.major) +
                        " is not supported");
  }
  const bool read_only = (tensor->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  return {from_dlpack(tensor->dl_tensor, std::move(owner), stream), read_only};
}

Buffer adopt_capsule(nb::handle capsule, Stream stream) {
  if (auto* tensor = consume<DLManagedTensorVersioned>(capsule)) return adopt(tensor, stream);
  if (auto* tensor = consume<DLManagedTensor>(capsule)) {
    return {from_dlpack(tensor->dl_tensor, owner_of(tensor), stream)};
  }
  throw ArgumentError("__dlpack__ did not return an unused DLPack capsule");
}

DLManagedTensorVersioned* share(Buffer buffer, bool is_copy) {
  auto* tensor = manage<DLManagedTensorVersioned>(std::move(buffer.array));
  tensor->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  tensor->flags = (buffer.read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0) |
                  (is_copy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
  return tensor;
}

nb::object share_capsule(Buffer buffer, bool versioned, bool is_copy) {
  if (versioned) return capsule_of(share(std::move(buffer), is_copy));
  if (buffer.read_only) {
    throw nb::buffer_error("a read-only array needs DLPack 1.0: pass max_version, or copy=True");
  }
  return capsule_of(manage<DLManagedTensor>(std::move(buffer.array)));
}

}  // namespace detfuse::python
