#include <new>

#include "csrc/c_api/support.h"
#include "runtime/deferred.h"

namespace detfuse::c_api {
namespace {

thread_local std::string last_text;
/// `last_text`, or a literal if there was no memory for that.
thread_local const char* last_message = "";

DetfuseStatus keep(DetfuseStatus status, const char* message) noexcept {
  try {
    last_text = message;
    last_message = last_text.c_str();
  } catch (const std::bad_alloc&) {
    last_message = "there is no memory for this error's message";
  }
  return status;
}

}  // namespace

DetfuseStatus report_exception() noexcept {
  try {
    throw;
  } catch (const FileError& error) {
    return keep(DETFUSE_FILE_ERROR, error.what());
  } catch (const ArgumentError& error) {
    return keep(DETFUSE_ARGUMENT_ERROR, error.what());
  } catch (const ShapeError& error) {
    return keep(DETFUSE_SHAPE_ERROR, error.what());
  } catch (const DTypeError& error) {
    return keep(DETFUSE_DTYPE_ERROR, error.what());
  } catch (const DeferredBoundsError& error) {
    return keep(DETFUSE_DEFERRED_BOUNDS_ERROR, error.what());
  } catch (const BoundsError& error) {
    return keep(DETFUSE_BOUNDS_ERROR, error.what());
  } catch (const GradientError& error) {
    return keep(DETFUSE_GRADIENT_ERROR, error.what());
  } catch (const OutOfMemoryError& error) {
    return keep(DETFUSE_OUT_OF_MEMORY, error.what());
  } catch (const DeviceError& error) {
    return keep(DETFUSE_DEVICE_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return keep(DETFUSE_OUT_OF_MEMORY, "out of memory on the host");
  } catch (const std::exception& error) {
    return keep(DETFUSE_INTERNAL_ERROR, error.what());
  } catch (...) {
    return keep(DETFUSE_INTERNAL_ERROR, "a callback threw an exception of an unknown type");
  }
}

void require_pointer(const void* pointer, std::string_view what, size_t elements) {
  if (pointer == nullptr && elements > 0) throw ArgumentError(std::string(what) + " is NULL");
}

void require_result_count(const Function& function, size_t given, size_t actual) {
  if (given == actual) return;
  throw ArgumentError(function.name() + ": result_count must be " + std::to_string(actual) +
                      ", got " + std::to_string(given));
}

}  // namespace detfuse::c_api

const char* detfuse_last_error() { return detfuse::c_api::last_message; }
