#include "python/bindings/torch_memory.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "ir/error.h"
#include "python/bindings/gil.h"
#include "runtime/threads.h"

namespace detfuse::python {
namespace {

/// Storages whose last use has ended. That happens on any thread, even one that is ending or that
/// outlives the interpreter, so none waits for Python's lock: whoever next has it frees them.
class Dropped {
 public:
  void add(PyObject* storage) {
    if (!closed_ && has_gil()) {
      Py_DECREF(storage);
      return;
    }
    const std::lock_guard lock(mutex_);
    storages_.push_back(storage);
    any_ = true;
    // Python's main thread sees to them if no call does first.
    const auto on_main_thread = [](void* self) {
      static_cast<Dropped*>(self)->free_all(/*scheduled=*/true);
      return 0;
    };
    if (!scheduled_ && !closed_) scheduled_ = Py_AddPendingCall(on_main_thread, this) == 0;
  }

  /// Needs Python's lock.
  void free_all(bool scheduled = false) {
    if (!scheduled && !any_) return;
    std::unique_lock lock(mutex_);
    any_ = false;
    if (scheduled) scheduled_ = false;
    const std::vector<PyObject*> storages = std::exchange(storages_, {});
    lock.unlock();
    for (PyObject* storage : storages) Py_DECREF(storage);
  }

  /// The interpreter is exiting, so nothing more may be scheduled.
  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }

 private:
  runtime::ForkSafeMutex mutex_;
  std::vector<PyObject*> storages_;
  bool scheduled_ = false;
  std::atomic<bool> any_ = false;
  std::atomic<bool> closed_ = false;
};
Dropped& dropped = *new Dropped;

/// The deleter of memory that is a `torch.UntypedStorage`.
struct Storage {
  void operator()(void* /*address*/) const { dropped.add(object); }
  PyObject* object;
  char* start;
};

class TorchAllocator final : public Allocator {
 public:
  explicit TorchAllocator(const nb::module_& module)
      : allocate_(module.attr("allocate")),
        tensor_(module.attr("tensor")),
        torch_error_(module.attr("torch").attr("OutOfMemoryError")) {
    nb::register_exception_translator(translate,
                                      nb::object(module.attr("OutOfMemoryError")).release().ptr());
  }

  std::shared_ptr<void> allocate(size_t bytes, Device device, Stream /*stream*/) override {
    const Locked locked;
    dropped.free_all();
    try {
      const nb::object result = allocate_(bytes, number_of(device));
      char* const start = reinterpret_cast<char*>(nb::cast<uintptr_t>(result[1]));
      return {start, Storage{nb::object(result[0]).release().ptr(), start}};
    } catch (const nb::python_error& error) {
      if (!error.matches(torch_error_)) throw;
      throw OutOfMemoryError(nb::str(error.value()).c_str());
    }
  }

  nb::object tensor(nb::handle storage, int64_t offset, const Array& array) const {
    return tensor_(storage, offset, name_of(array.dtype()), array.shape(),
                   number_of(array.device()));
  }

 private:
  static void translate(const std::exception_ptr& exception, void* type) {
    try {
      std::rethrow_exception(exception);
    } catch (const OutOfMemoryError& error) {
      PyErr_SetString(static_cast<PyObject*>(type), error.what());
    }
  }

  nb::object allocate_;
  nb::object tensor_;
  nb::object torch_error_;
};

/// Never freed, since a static destructor would run after the interpreter has gone.
TorchAllocator* allocator = nullptr;
bool serves_the_cpu = false;

void empty_torch_cache(Device device) {
  if (!device.is_cuda()) return;
  const Locked locked;
  dropped.free_all();
  try {
    const nb::object torch = nb::module_::import_("sys").attr("modules").attr("get")("torch");
    if (!torch.is_none()) torch.attr("cuda").attr("empty_cache")();
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("emptying PyTorch's cache");
  }
}

}  // namespace

void free_dropped_storages() { dropped.free_all(); }

Allocator* torch_allocator(Device device) {
  if (!device.is_cuda() && !serves_the_cpu) return nullptr;
  if (allocator == nullptr) {
    const nb::module_ module = nb::module_::import_("detfuse._torch_memory");
    // Other threads may have run during the import.
    if (allocator == nullptr) allocator = new TorchAllocator(module);
  }
  return allocator;
}

nb::object as_own_tensor(const Array& array) {
  if (torch_allocator(array.device()) == nullptr) return {};
  if (array.numel() == 0) return allocator->tensor(nb::none(), 0, array);
  const Storage* const storage = std::get_deleter<Storage>(array.owner());
  if (storage == nullptr) return {};
  const int64_t offset = static_cast<char*>(array.data()) - storage->start;
  return allocator->tensor(storage->object, offset / size_of(array.dtype()), array);
}

void bind_torch_memory(nb::module_& module) {
  set_out_of_memory_handler(empty_torch_cache);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] { dropped.close(); }));
  module.def(
      "use_torch_memory_on_cpu", [](bool enabled) { serves_the_cpu = enabled; },
      "For tests: calls on CPU tensors take their memory as those on CUDA tensors do.");
}

}  // namespace detfuse::python
