#include "python/bindings/cuda/torch_memory.h"

#include <llvm/ADT/SmallVector.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/support/error.h"
#include "python/bindings/support/gil.h"
#include "runtime/support/threads.h"

namespace detfuse::python {
namespace {

/// Tensors whose last use has ended. That happens on any thread, even one that is ending or that
/// outlives the interpreter, so none waits for Python's lock: whoever next has it frees them.
class Dropped {
 public:
  void add(PyObject* tensor) {
    if (!closed_ && has_gil()) {
      Py_DECREF(tensor);
      return;
    }
    const std::lock_guard lock(mutex_);
    tensors_.push_back(tensor);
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
    const std::vector<PyObject*> tensors = std::exchange(tensors_, {});
    lock.unlock();
    for (PyObject* tensor : tensors) Py_DECREF(tensor);
  }

  /// The interpreter is exiting, so nothing more may be scheduled.
  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }

 private:
  runtime::ForkSafeMutex mutex_;
  std::vector<PyObject*> tensors_;
  bool scheduled_ = false;
  std::atomic<bool> any_ = false;
  std::atomic<bool> closed_ = false;
};
Dropped& dropped = *new Dropped;

/// The deleter of memory that a `torch.Tensor` owns.
struct Owner {
  void operator()(void* /*address*/) const { dropped.add(tensor); }
  PyObject* tensor;
  char* start;
  DType dtype;
  /// How many elements it has, if it was made for a result.
  std::optional<int64_t> elements;
};

nb::tuple to_tuple(std::span<const int64_t> sizes) {
  return tuple_of(sizes.size(), [&](size_t i) { return nb::int_(sizes[i]); });
}

/// It calls the functions of `detfuse.torch._memory`, which as a rule are PyTorch's compiled ones.
/// No C interface would do: DLPack's tensors own no storage of PyTorch's, and `aoti_torch_*` fills
/// new memory in deterministic mode and does not say why an allocation failed.
class TorchAllocator final : public Allocator {
 public:
  explicit TorchAllocator(const nb::module_& module)
      : module_(module), torch_error_(module.attr("torch").attr("OutOfMemoryError")) {
    for (const DType type : kDTypes) {
      dtypes_.at(static_cast<size_t>(type)) =
          module.attr("torch").attr(std::string(name_of(type)).c_str());
    }
    nb::register_exception_translator(translate,
                                      nb::object(module.attr("OutOfMemoryError")).release().ptr());
  }

  /// In words, since the lengths and the status of a padded call are views of such memory.
  std::shared_ptr<void> allocate(size_t bytes, Device device, Stream /*stream*/) override {
    const auto words = static_cast<int64_t>(llvm::divideCeil(bytes, sizeof(int64_t)));
    return memory({DType::Int64, {&words, 1}}, device, std::nullopt);
  }

  std::shared_ptr<void> allocate_result(size_t bytes, Device device, Stream /*stream*/,
                                        const Contents& contents) override {
    return memory(contents, device, bytes / size_of(contents.dtype));
  }

  /// See `as_own_tensor`.
  nb::object tensor(const Array& array) const {
    const int64_t elements = array.numel();
    if (elements == 0) return empty({array.dtype(), array.shape()}, array.device());
    const Owner* const owner = std::get_deleter<Owner>(array.owner());
    if (owner == nullptr || owner->dtype != array.dtype()) return {};
    // No axis of a result is longer than that of its memory, so then their shapes are the same.
    if (owner->elements == elements) return nb::borrow(owner->tensor);
    const int64_t offset = static_cast<char*>(array.data()) - owner->start;
    return nb::getattr(module_, part_of_)(nb::handle(owner->tensor), to_tuple(array.shape()),
                                          to_tuple(array.strides()),
                                          offset / size_of(array.dtype()));
  }

 private:
  std::shared_ptr<void> memory(const Contents& contents, Device device,
                               std::optional<int64_t> elements) const {
    const Locked locked;
    dropped.free_all();
    try {
      nb::object made = empty(contents, device);
      char* const start = reinterpret_cast<char*>(nb::cast<uintptr_t>(made.attr(data_ptr_)()));
      return {start, Owner{made.release().ptr(), start, contents.dtype, elements}};
    } catch (const nb::python_error& error) {
      if (!error.matches(torch_error_)) throw;
      throw OutOfMemoryError(nb::str(error.value()).c_str());
    }
  }

  nb::object empty(const Contents& contents, Device device) const {
    llvm::SmallVector<int64_t, 8> steps(contents.shape.size(), 1);
    for (size_t axis = steps.size(); axis-- > 1;) {
      steps[axis - 1] = steps[axis] * std::max<int64_t>(contents.shape[axis], 1);
    }
    const nb::tuple shape = to_tuple(contents.shape);
    const nb::tuple strides = to_tuple(steps);
    const nb::handle dtype = dtypes_.at(static_cast<size_t>(contents.dtype));
    if (!device.is_cuda()) return nb::getattr(module_, on_cpu_)(shape, strides, dtype);
    if (nb::cast<int>(nb::getattr(module_, current_gpu_)()) == device.index) {
      return nb::getattr(module_, on_current_gpu_)(shape, strides, dtype);
    }
    return module_.attr("empty")(shape, strides, dtype, device.index);
  }

  static void translate(const std::exception_ptr& exception, void* type) {
    try {
      std::rethrow_exception(exception);
    } catch (const OutOfMemoryError& error) {
      PyErr_SetString(static_cast<PyObject*>(type), error.what());
    }
  }

  nb::object module_;
  nb::object torch_error_;
  std::array<nb::object, std::size(kDTypes)> dtypes_;
  nb::object on_cpu_ = interned("empty_on_cpu");
  nb::object on_current_gpu_ = interned("empty_on_current_gpu");
  nb::object current_gpu_ = interned("current_gpu");
  nb::object part_of_ = interned("part_of");
  nb::object data_ptr_ = interned("data_ptr");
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
    const nb::module_ module = nb::module_::import_("detfuse.torch._memory");
    // Other threads may have run during the import.
    if (allocator == nullptr) allocator = new TorchAllocator(module);
  }
  return allocator;
}

nb::object as_own_tensor(const Array& array) {
  return torch_allocator(array.device()) == nullptr ? nb::object() : allocator->tensor(array);
}

void bind_torch_memory(nb::module_& module) {
  set_out_of_memory_handler(empty_torch_cache);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] { dropped.close(); }));
  module.def(
      "use_torch_memory_on_cpu", [](bool enabled) { serves_the_cpu = enabled; },
      "For tests: calls on CPU tensors take their memory as those on CUDA tensors do.");
}

}  // namespace detfuse::python
