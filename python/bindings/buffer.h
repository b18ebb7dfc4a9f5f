#pragma once

#include "runtime/device/array.h"

namespace detfuse::python {

/// An array as Python holds it. detfuse never writes an input, but it must pass `read_only` on to
/// whoever takes the same memory from it.
struct Buffer {
  Array array;
  bool read_only = false;
};

}  // namespace detfuse::python
